"""Downloads the inputs of later jobs in a subprocess, while the current job computes.

Prefetching only saves time. The subprocess is killed when the current job ends, and the job that
needs a file then resumes its download, shows the progress and reports any error. A subprocess,
unlike a thread, can be stopped at once and does not contend for the GIL.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

PrefetchCall = Callable[[], object]  # picklable, and safe to kill at any time


@contextmanager
def prefetch_in_background(calls: Sequence[PrefetchCall]) -> Iterator[None]:
    """Run `calls` in order until the `with` block ends. Their output and errors are discarded."""
    if not calls:
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        bufsize=0,
    ) as process:
        try:
            assert process.stdin
            with suppress(BrokenPipeError, pickle.PicklingError):
                pickle.dump(calls, process.stdin)
            yield
        finally:
            process.kill()


def _exit_with_parent() -> None:
    """Wait for the end of standard input, which comes if the parent process is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    """Run the pickled calls from standard input."""
    calls = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for call in calls:
        call()


if __name__ == "__main__":
    main()
