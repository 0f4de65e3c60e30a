"""Appends timed spans as JSON lines to the file that `VQAFLOW_TRACE` names, if it is set.

Subprocesses inherit the variable. All times come from `time.monotonic`, which they share.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

TRACE_VARIABLE = "VQAFLOW_TRACE"


def is_tracing() -> bool:
    """Return whether spans are recorded."""
    return bool(os.environ.get(TRACE_VARIABLE))


@contextmanager
def trace_span(name: str, **attributes: object) -> Iterator[None]:
    """Record the `with` block as a span, even if it raises. `attributes` are JSON values."""
    start_time = time.monotonic()
    try:
        yield
    finally:
        record_span(name, start_time, **attributes)


def record_span(name: str, start_time: float, **attributes: object) -> None:
    """Record a span that ends now. An unwritable trace file does not fail the run."""
    if not is_tracing():
        return
    span = {"name": name, "start": start_time, "end": time.monotonic(), **attributes}
    # One unbuffered append keeps the lines of concurrent processes apart.
    with suppress(OSError), open(os.environ[TRACE_VARIABLE], "ab", buffering=0) as file:
        file.write(json.dumps(span).encode() + b"\n")
