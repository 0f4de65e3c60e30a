"""The context that a benchmark receives, the result that it returns, and a timer."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BenchmarkContext:
    """The directory, device and scale of a benchmark run."""

    directory: Path  # shared by all benchmarks, so that inputs are generated once
    device: str
    scale: float  # multiplies the input sizes and the measurement times

    @property
    def uses_gpu(self) -> bool:
        return self.device != "cpu"

    def scale_count(self, count: int, minimum: int = 1) -> int:
        """Return `count` multiplied by the scale, and at least `minimum`."""
        return max(minimum, round(count * self.scale))


@dataclass(frozen=True)
class BenchmarkResult:
    """A measured rate and its baseline. The field names are keys of the JSON output."""

    work: str  # description of the workload
    unit: str
    rate: float  # units per second, in steady state
    baseline_rate: float | None
    baseline: str  # description of the baseline
    seconds: float  # duration of the measurement of `rate`
    warm_up_seconds: float | None = None


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time
