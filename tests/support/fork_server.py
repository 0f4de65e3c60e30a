"""Runs Python scripts in processes that are forked from a server with torch already imported.

That saves about five seconds for each. Such a process has its own memory, locks and signals, but
no `atexit` handlers, and its libraries read their environment variables in the server. To test
start-up, exit or SIGINT, use `processes.start_process`.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from multiprocessing.context import ForkServerProcess
from pathlib import Path

# None of these imports Luigi, which reads the command line and luigi.cfg when it is imported.
PRELOADED_MODULES = [
    "torch._dynamo",
    "vqaflow.extract.image.detr",
    "vqaflow.pipeline.report.page",
    "vqaflow.pipeline.training.train",
]
multiprocessing.set_forkserver_preload(PRELOADED_MODULES)


class ForkedProcess(ForkServerProcess):
    """Runs the script `args[0]`, and has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, args, stdout_path, stderr_path):
        super().__init__()
        self.args = [str(argument) for argument in args]
        self.output_paths = {1: stdout_path, 2: stderr_path}  # by file descriptor
        self.environment = dict(os.environ)

    def run(self):
        os.setsid()
        gc.freeze()
        for descriptor, path in self.output_paths.items():
            os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
        os.environ.clear()
        os.environ.update(self.environment)
        multiprocessing.set_start_method(None, force=True)  # the default, for Luigi's workers
        sys.argv = self.args
        runpy.run_path(self.args[0], run_name="__main__")

    @property
    def returncode(self):
        return self.exitcode

    def poll(self):
        return self.exitcode

    def wait(self, timeout):
        self.join(timeout)
        assert self.exitcode is not None, f"{self.args} is still running after {timeout} s."
        return self.exitcode

    def send_signal(self, signal_number):
        os.kill(self.pid, signal_number)


@contextmanager
def start_forked_process(command, log_path="log.txt", stdout_path=None):
    """Yield a process, then kill its process group. By default, stdout goes to `log_path` too."""
    output_paths = [Path(stdout_path or log_path), Path(log_path)]
    for path in output_paths:
        path.write_text("")
    process = ForkedProcess(command, *output_paths)
    process.start()
    try:
        yield process
    finally:
        process.kill()  # It may not have created its group yet.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def run_forked(command, timeout=400):
    """Run `command` to its end, and return a `CompletedProcess` with its output as text."""
    with tempfile.TemporaryDirectory() as directory:
        stdout_path, stderr_path = Path(directory, "stdout"), Path(directory, "stderr")
        with start_forked_process(command, stderr_path, stdout_path) as process:
            exit_code = process.wait(timeout)
        outputs = stdout_path.read_text(), stderr_path.read_text()
    return subprocess.CompletedProcess(command, exit_code, *outputs)


def patch_distributed_launch(monkeypatch):
    """Make --processes fork its workers from the server, instead of spawning them."""
    from torch.multiprocessing import start_processes

    def launch_forked_workers(*arguments):
        return start_processes(*arguments, start_method="forkserver")

    monkeypatch.setattr("vqaflow.pipeline.runtime.processes.spawn", launch_forked_workers)
