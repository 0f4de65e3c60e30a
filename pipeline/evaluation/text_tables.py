"""Formats scores as aligned text tables, and columns as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from vqaflow.pipeline.data.tables.formulas import escape_formula
from vqaflow.pipeline.evaluation.accuracy import Metrics

COLUMN_TITLES = {
    "interval": "95%\ninterval",
    "arithmetic": "A-MPT",
    "harmonic": "H-MPT",
    "normalised_arithmetic": "A-NMPT",
    "normalised_harmonic": "H-NMPT",
    "shuffled_images": "shuffled\nimages",
    "shuffled_questions": "shuffled\nquestions",
    "question_type_prior": "type\nprior",
}


def format_score_table(rows: Sequence[tuple[Mapping[str, str], Metrics]]) -> str:
    """Return a table of the overall score, its interval, its breakdown and the controls.

    Args:
        rows: A (labels, metrics) pair per table row. The labels become the leading columns.
    """
    records = [{**labels, **_get_score_cells(metrics)} for labels, metrics in rows]
    first_labels, _ = rows[0]
    label_columns = list(range(len(first_labels)))
    return tabulate(records, headers=COLUMN_TITLES, floatfmt=".2f", disable_numparse=label_columns)


def format_interval(metrics: Metrics) -> str:
    """Return the 95% interval of the overall score, such as "55.2-60.4"."""
    low, high = metrics["interval"]
    return f"{low:.1f}-{high:.1f}"


def format_question_type_table(metrics: Metrics) -> str:
    """Return a table of the accuracy for each question type."""
    rows = metrics["per_question_type"].items()
    return tabulate(rows, headers=["question type", "accuracy"], floatfmt=".2f")


def format_csv(columns: Mapping[Any, Sequence[object]]) -> str:
    """Return CSV text. Cells that a spreadsheet would run as formulas get a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for row in zip(*columns.values(), strict=True):
        writer.writerow(map(_escape_cell, row))
    return buffer.getvalue()


def encode_csv(columns: Mapping[Any, Sequence[object]]) -> bytes:
    """Return `format_csv` as UTF-8 with a byte order mark, which Excel needs to detect UTF-8."""
    return format_csv(columns).encode("utf-8-sig")


def _get_score_cells(metrics: Metrics) -> dict[str, float | str]:
    cells = {"overall": metrics["overall"]}
    if "interval" in metrics:
        cells["interval"] = format_interval(metrics)
    if len(metrics["per_answer_type"]) > 1:
        cells |= metrics["per_answer_type"]
    else:
        cells |= metrics.get("mean_per_type", {})
    for name, control in metrics.get("controls", {}).items():
        cells[name] = control["overall"]
    return cells


def _escape_cell(cell: object) -> object:
    if cell != cell:  # NaN, which pandas uses for an empty cell
        return None
    return escape_formula(cell) if isinstance(cell, str) else cell
