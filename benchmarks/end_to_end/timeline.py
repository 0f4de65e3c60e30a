"""Runs the Luigi command from cold caches, and collects its spans."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vqaflow.pipeline.console.tracing import TRACE_VARIABLE

CACHE_VARIABLES = (
    "XDG_CACHE_HOME",  # contains the results of self-checks
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
)
# A line of `python -X importtime`, which indents the name of a nested import further.
IMPORT_PATTERN = re.compile(rb"import time:[^|]*\| +(?P<microseconds>\S+) \| (?P<indent> *).*\n")
MIN_IMPORT_SECONDS = 0.005


@dataclass(frozen=True, eq=False)
class Span:
    """An interval in `time.monotonic` seconds. The fields are the keys of a trace file's line."""

    name: str
    start: float
    end: float
    label: str = ""
    unit: str = ""  # what a loop counts
    progress: Sequence[Sequence[float]] = ()  # a loop's pairs of time and completed count

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def contains(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end


def run_pipeline(flags: Sequence[str], directory: Path) -> tuple[list[Span], float]:
    """Run FullPipeline in the empty `directory`, and return its spans and its wall time.

    Besides the traced spans, there are three that the process cannot record itself: "start-up"
    from its launch to its first span, "exit" after its last span, and later "imports".

    Raises:
        SystemExit: The command failed.
    """
    trace_path = directory / "trace.jsonl"
    environment = _make_cold_environment(directory) | {TRACE_VARIABLE: str(trace_path)}
    command = [sys.executable, "-X", "importtime", "-m", "luigi", "--module", "tasks"]
    command += ["FullPipeline", "--work-dir", str(directory / "work"), *flags]
    start_time = time.monotonic()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        import_spans = list(extract_import_spans(process.stderr or ()))
    end_time = time.monotonic()
    if process.returncode:
        sys.exit(f"error: FullPipeline failed with exit code {process.returncode}.")

    spans = [Span(**json.loads(line)) for line in trace_path.read_text().splitlines()]
    first_start, last_end = min(span.start for span in spans), max(span.end for span in spans)
    spans += [span for span in import_spans if span.start > first_start]
    spans += [Span("start-up", start_time, first_start), Span("exit", last_end, end_time)]
    return spans, end_time - start_time


def _make_cold_environment(directory: Path) -> dict[str, str]:
    """Return the environment with empty caches, except that of downloaded pretrained models."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    caches = {name: str(directory / name.lower()) for name in CACHE_VARIABLES}
    return {"HF_HOME": str(user_cache / "huggingface"), **os.environ, **caches}


def extract_import_spans(lines: Iterable[bytes]) -> Iterator[Span]:
    """Yield a span for each slow top-level import as its line arrives, and print other output."""
    for line in lines:
        match = IMPORT_PATTERN.search(line)
        if match and not match["indent"] and match["microseconds"].isdigit():
            seconds, end_time = int(match["microseconds"]) / 1e6, time.monotonic()
            if seconds >= MIN_IMPORT_SECONDS:
                yield Span("imports", end_time - seconds, end_time)
        sys.stderr.buffer.write(IMPORT_PATTERN.sub(b"", line))
        sys.stderr.buffer.flush()
