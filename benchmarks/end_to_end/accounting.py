"""Divides a run's wall time among its parts, and projects each part to the full size."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchmarks.end_to_end.timeline import Span
from benchmarks.end_to_end.utilization import Sample

# Their whole time, less imports, is taken to grow with the data.
PROPORTIONAL_PARTS = (
    "planning",
    "questions",
    "annotations",
    "images",
    "tokens",
    "checks",
    "scores",
)
# Of these stages, only the loops grow. The value is the fraction of a loop that is its warm-up.
# The detector warms up once for each canvas size.
LOOP_WARM_UP_FRACTIONS = {"features": 0.5, "models": 0.0, "predictions": 0.0, "states": 0.5}
FIXED, PROPORTIONAL, STEADY_RATE = "fixed", "proportional", "steady rate"


@dataclass
class Part:
    """The spans of one name, less the spans inside them. The fields are keys of the JSON output."""

    name: str
    seconds: float = 0
    idle_seconds: float | None = None  # of the device; None if there are no samples
    projected_seconds: float = 0
    scaling: str = FIXED
    steady_rate: float | None = None  # a loop's images, steps or questions per second


def compute_parts(spans: Sequence[Span], samples: Sequence[Sample], scale: float) -> list[Part]:
    """Return the parts in order of their start, for a run on `scale` times the full data.

    Each instant belongs to the latest started span that covers it. Time that no span covers
    belongs to no part, so the parts add up to the wall time only if the spans are complete.
    """
    stage_by_loop = _find_growing_loops(spans)
    part_names = {span: span.name for span in spans if span.name not in ("loop", "epoch")}
    part_names |= {loop: f"{stage}: {loop.label}" for loop, stage in stage_by_loop.items()}

    parts: dict[str, Part] = {}
    for span, start, end in _iter_innermost_intervals(list(part_names)):
        part = parts.setdefault(part_names[span], Part(part_names[span]))
        part.seconds += end - start
        if samples:
            part.idle_seconds = (part.idle_seconds or 0) + _compute_idle_seconds(
                samples, start, end
            )

    for part in parts.values():
        part.projected_seconds = part.seconds
        if part.name in PROPORTIONAL_PARTS:
            part.scaling, part.projected_seconds = PROPORTIONAL, part.seconds / scale
    epochs = [span for span in spans if span.name == "epoch"]
    for loop, stage in stage_by_loop.items():
        part = parts[part_names[loop]]
        part.scaling = STEADY_RATE
        part.steady_rate = _measure_steady_rate(loop, epochs, LOOP_WARM_UP_FRACTIONS[stage])
        remaining_count = loop.progress[-1][1] * (1 / scale - 1)
        part.projected_seconds += remaining_count / part.steady_rate
    return list(parts.values())


def _find_growing_loops(spans: Sequence[Span]) -> dict[Span, str]:
    """Map each loop inside one of the stages of `LOOP_WARM_UP_FRACTIONS` to the stage's name."""
    stages = [span for span in spans if span.name in LOOP_WARM_UP_FRACTIONS]
    loops = [span for span in spans if span.progress and span.unit != "B"]  # omits downloads
    return {loop: stage.name for loop in loops for stage in stages if stage.contains(loop)}


def _iter_innermost_intervals(spans: Sequence[Span]) -> Iterator[tuple[Span, float, float]]:
    """Yield each interval between span boundaries, with the latest started span that covers it."""
    boundaries = sorted({time for span in spans for time in (span.start, span.end)})
    for start, end in pairwise(boundaries):
        if covering_spans := [span for span in spans if span.start <= start < span.end]:
            yield max(covering_spans, key=lambda span: (span.start, -span.end)), start, end


def _compute_idle_seconds(samples: Sequence[Sample], start: float, end: float) -> float:
    """Return the idle seconds between `start` and `end`. The first and last samples extend."""
    times, utilizations = np.array(samples).T
    boundaries = np.concatenate([[start], times[:-1].clip(start, end), [end]])
    return float(np.diff(boundaries) @ (1 - utilizations))


def _measure_steady_rate(loop: Span, epochs: Sequence[Span], warm_up_fraction: float) -> float:
    """Return the items per second of `loop` after its warm-up.

    An epoch waits for its first window of features however long it is, so a training loop has the
    median rate of its epochs.
    """
    intervals = [epoch for epoch in epochs if loop.contains(epoch)] or [loop]
    rates = [_measure_rate(loop, interval, warm_up_fraction) for interval in intervals]
    return statistics.median_high(rates)


def _measure_rate(loop: Span, interval: Span, warm_up_fraction: float) -> float:
    """Return the items per second of `loop` in `interval`, after its warm-up or first update.

    The measurement ends with `interval`, since a GPU may still be working at the last update.
    """
    points = [point for point in loop.progress if interval.start <= point[0] <= interval.end]
    start_time, start_count = points[int(warm_up_fraction * (len(points) - 1))]
    if len(points) == 1:  # the warm-up is not separable
        start_time = interval.start
        start_count = max((count for time, count in loop.progress if time < start_time), default=0)
    return (points[-1][1] - start_count) / (interval.end - start_time)
