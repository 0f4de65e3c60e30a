"""Runs a model in a low-priority subprocess, so that it delays no request of the page.

The subprocess holds one object, and calls its methods on request. It exits with its parent.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from vqaflow.pipeline.console import configure_logging, format_path, get_progress
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError

T = TypeVar("T")
PROGRESS_SECONDS = 0.3


class WorkerExitedError(PipelineError):
    """The subprocess crashed or was killed."""


class Worker:
    """A subprocess that starts at once, and writes its output to `log_path`.

    Attributes:
        progress: The description and the completed fraction of its current progress bar, if any.
    """

    def __init__(self, log_path: Path, niceness: int) -> None:
        self.progress: tuple[str, float] | None = None
        self._log_path = log_path
        self._connection, child_connection = Pipe()
        # With the default wait policy, the idle OpenMP threads of each worker occupy a core.
        environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
        with child_connection, log_path.open("wb") as log_file:
            descriptor = child_connection.fileno()
            self._process = subprocess.Popen(
                ["nice", f"-n{niceness}", sys.executable, "-P", "-m", __name__, str(descriptor)],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[descriptor],
                process_group=0,
            )

    def create_object(self, factory: Callable[[], object]) -> None:
        """Make the subprocess hold the result of the picklable `factory`."""
        self._request(factory, None)

    def call(self, method: Callable[..., T], *arguments: object) -> T:
        """Return `method(held_object, *arguments)`. One thread may call at a time.

        Raises:
            PipelineError: The method raised one of `USER_ERRORS`.
            WorkerExitedError: The subprocess exited, as it does after any other exception.
        """
        return self._request(method, arguments)

    def kill(self) -> None:
        """Kill the subprocess and its children. Any thread may call this, more than once."""
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()

    def _request(self, function: Callable[..., Any], arguments: tuple[object, ...] | None) -> Any:
        try:
            self._connection.send((function, arguments))
            message_type, value = self._connection.recv()
            while message_type == "progress":
                self.progress = value
                message_type, value = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerExitedError(
                f"A background process exited with code {self._process.wait()}. Its output is in "
                f"{format_path(self._log_path)}."
            ) from None
        if message_type == "error":
            raise PipelineError(value)
        return value


def _exit_with_parent() -> None:
    """Wait for the end of standard input, which comes if the parent process is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def _serve_requests(connection: Connection) -> None:
    send_lock = threading.Lock()

    def send_message(message_type: str, value: object) -> None:
        with send_lock:
            connection.send((message_type, value))

    def report_progress() -> None:
        reported_progress = None
        while True:
            time.sleep(PROGRESS_SECONDS)
            if (progress := get_progress()) != reported_progress:
                send_message("progress", reported_progress := progress)

    for target in (_exit_with_parent, report_progress):
        threading.Thread(target=target, daemon=True).start()
    held_object = None
    while True:
        function, arguments = connection.recv()
        try:
            if arguments is None:
                held_object, result = function(), None
            else:
                result = function(held_object, *arguments)
        except USER_ERRORS as error:
            send_message("error", str(error))
        else:
            send_message("result", result)


if __name__ == "__main__":
    configure_logging()
    with suppress(EOFError):  # the parent has exited
        _serve_requests(Connection(int(sys.argv[1])))
