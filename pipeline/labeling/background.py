"""A thread that repeats one step of background work, and owns the subprocess that it needs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from vqaflow.pipeline.errors import USER_ERRORS, PipelineError
from vqaflow.pipeline.labeling.worker import Worker


class BackgroundTask(ABC):
    """Calls `run_step` until it finds no work, and again after each `notify`.

    Attributes:
        error: The message of the last failure. No step runs until a subclass clears it.
    """

    name: str  # of the thread and of the log file
    niceness = 15  # of the subprocess

    def __init__(self, log_directory: Path) -> None:
        self.error = ""
        self.worker: Worker | None = None
        self._log_path = log_directory / f"{self.name}.log"
        self._worker_lock = threading.Lock()
        self._has_work = threading.Event()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run_steps, name=self.name, daemon=True)

    @abstractmethod
    def run_step(self) -> bool:
        """Do one unit of work. Return False if there was none."""

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def notify(self) -> None:
        """Make the thread check for work."""
        self._has_work.set()

    def stop(self) -> None:
        """Kill the subprocess, and wait for the thread."""
        self._is_stopped = True
        self.kill_worker()
        self.notify()
        self._thread.join()

    def start_worker(self, factory: Callable[[], object]) -> Worker:
        """Replace the subprocess with one that holds the result of `factory`."""
        self.kill_worker()
        with self._worker_lock:
            if self._is_stopped:
                raise PipelineError("vqaflow is shutting down.")
            worker = self.worker = Worker(self._log_path, self.niceness)
        worker.create_object(factory)
        return worker

    def kill_worker(self) -> None:
        """Kill the subprocess, if there is one. A call that is waiting for it raises."""
        with self._worker_lock:
            if self.worker:
                self.worker.kill()
            self.worker = None

    def _run_steps(self) -> None:
        while not self._is_stopped:
            self._has_work.clear()
            try:
                has_worked = not self.error and self.run_step()
            except USER_ERRORS as error:
                self.error = str(error)
                self.kill_worker()
                continue
            if not has_worked and not self._is_stopped:
                self._has_work.wait()
