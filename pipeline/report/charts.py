"""Draws the report's line charts as SVG images."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vqaflow.pipeline.evaluation.reliability import compute_accuracy_by_coverage

MAX_POINTS = 100
MIN_COVERAGE_PERCENT = 5  # the accuracy of fewer answers is mostly noise
# These colors are legible on both the light and the dark theme.
COLORS = ("#4f7be0", "#d9802a", "#20a0a0", "#ad63cf")
AXIS_COLOR = "#7d879b"


class Line(NamedTuple):
    """One model's curve."""

    x: np.ndarray  # [N]
    y: np.ndarray  # [N]
    marked_index: int | None = None  # the point that gets a marker


def make_step_line(values: np.ndarray, question_counts: np.ndarray) -> Line:
    """Smooth [steps] `values`, weighting each by its [steps] `question_counts`."""
    spans = np.array_split(np.arange(len(values)), min(MAX_POINTS, len(values)))
    means = [np.average(values[span], weights=question_counts[span]) for span in spans]
    return Line(np.array([span.mean() + 1 for span in spans]), np.array(means))


def make_epoch_line(values: np.ndarray, chosen_epoch: int) -> Line:
    """Return [epochs] `values` with a marker at `chosen_epoch`, which counts from 1."""
    return Line(np.arange(1, len(values) + 1), values, chosen_epoch - 1)


def make_coverage_line(probabilities: np.ndarray, accuracy: np.ndarray) -> Line:
    """Return accuracy against coverage in percent, from [Q] probabilities and [Q] accuracies."""
    coverage = np.arange(MIN_COVERAGE_PERCENT, 101)
    counts = np.ceil(coverage * len(accuracy) / 100).astype(int)
    return Line(coverage, 100 * compute_accuracy_by_coverage(probabilities, accuracy)[counts - 1])


def draw_chart(lines: Sequence[Line | None], x_label: str) -> str:
    """Return the chart as a data URL. A line that is None still takes up its color."""
    figure = Figure((4.4, 2.3), layout="constrained")
    axes = figure.subplots()
    for index, line in enumerate(lines):
        if line:
            markers = [] if line.marked_index is None else [line.marked_index]
            color = COLORS[index % len(COLORS)]
            axes.plot(line.x, line.y, "-o", color=color, markevery=markers, clip_on=False)
    axes.set(xlim=(0, None), ylim=(0, 1.05 * axes.dataLim.y1 or 1), frame_on=False)
    axes.set_xlabel(x_label, color=AXIS_COLOR)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.tick_params(colors=AXIS_COLOR, length=0)
    axes.grid(axis="y", color=AXIS_COLOR, alpha=0.3)
    buffer = BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "vqaflow"}):  # for deterministic element ids
        figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
