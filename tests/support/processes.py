"""Start, poll and kill subprocesses."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
SINGLE_THREAD_ENV = {"OMP_NUM_THREADS": "1"}  # Concurrent torch processes oversubscribe the cores.


@contextmanager
def start_process(command, log_path="log.txt", **popen_options):
    """Yield a process that writes stdout and stderr to `log_path`, then kill its process group."""
    defaults = {"env": os.environ | SINGLE_THREAD_ENV, "start_new_session": True}
    # A shell's background jobs ignore SIGINT. Children inherit SIG_IGN, but not a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        open(log_path, "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **defaults | popen_options) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, *processes, timeout=180):
    """Poll until `condition()` is true. Fail after `timeout` seconds, or if a process exits."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} s."
        for process in processes:
            assert process.poll() is None, f"{process.args} exited with {process.returncode}."
        time.sleep(0.01)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_luigid():
    """Start a central scheduler on a free loopback port, and yield its URL."""
    port = find_free_port()
    options = ["--address", "127.0.0.1", "--port", str(port), "--state-path", "luigid.state"]
    with start_process([BIN_DIRECTORY / "luigid", *options], "luigid.txt") as process:
        wait_until(lambda: is_listening(port), process)
        yield f"http://127.0.0.1:{port}"
