"""Logging and progress bars. Both write to standard error; results go to standard output."""

import logging
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import ref

from tqdm import tqdm

from vqaflow.pipeline.console.tracing import is_tracing, record_span
from vqaflow.pipeline.distributed import DistributedContext

TERMINAL_REFRESH_SECONDS = 0.2
LOG_FILE_REFRESH_SECONDS = 10

log = logging.getLogger("vqaflow")
_latest_bar: "ref[tqdm[Any]] | None" = None


class TqdmLoggingHandler(logging.Handler):
    """A logging handler that prints above the active progress bars instead of overwriting them."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


class TracedProgressBar(tqdm):  # type: ignore[type-arg]
    """A progress bar that records its lifetime as a span, with the time and count of updates."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._start_time = time.monotonic()
        self._progress: list[tuple[float, float]] = []
        super().__init__(*arguments, **options)

    def update(self, n: float = 1) -> bool | None:
        was_displayed = super().update(n)
        self._record_progress()
        return was_displayed

    def close(self) -> None:
        if not self.disable:  # closing disables a bar, so the span is recorded once
            self._record_progress()  # iterating over a bar skips most calls of `update`
            record_span(
                "loop", self._start_time, label=self.desc, unit=self.unit, progress=self._progress
            )
        super().close()

    def _record_progress(self) -> None:
        count = self.n - self.initial
        if count > (self._progress[-1][1] if self._progress else 0):
            self._progress.append((time.monotonic(), count))


def configure_logging() -> None:
    """Send vqaflow's log to standard error. Ranks other than 0 log only errors."""
    if not log.handlers:
        log.addHandler(TqdmLoggingHandler())
        log.setLevel(
            logging.INFO if DistributedContext.from_environment().is_main else logging.ERROR
        )
        log.propagate = False


def make_progress_bar(
    description: str, unit: str, items: Iterable[Any] | None = None, **options: Any
) -> "tqdm[Any]":
    """Return a tqdm progress bar over `items`, passing `options` on to tqdm.

    The bar is disabled on ranks other than 0, and refreshes less often if standard error is not
    a terminal.
    """
    global _latest_bar
    options["disable"] = options.get("disable") or not DistributedContext.from_environment().is_main
    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_FILE_REFRESH_SECONDS
    bar_class = TracedProgressBar if is_tracing() and not options["disable"] else tqdm
    options |= {"unit": unit, "mininterval": interval, "dynamic_ncols": True}
    bar = bar_class(items, description, **options)
    _latest_bar = ref(bar)
    return bar


def get_progress() -> tuple[str, float] | None:
    """Return the description and the completed fraction of the latest bar, while it is open."""
    bar = _latest_bar() if _latest_bar else None
    if bar is None or bar.disable or not bar.total:
        return None
    return bar.desc, bar.n / bar.total


def format_path(path: Path) -> Path:
    """Return `path` relative to the current directory if it is inside it, or else unchanged."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def format_bytes(size: float) -> str:
    """Format a byte count with a decimal prefix, such as "1.50GB"."""
    return tqdm.format_sizeof(size, "B")
