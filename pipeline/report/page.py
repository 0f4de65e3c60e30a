"""Renders report.html, a self-contained page."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vqaflow.pipeline.data.checks import DataCheck
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.errors import format_items
from vqaflow.pipeline.evaluation import messages
from vqaflow.pipeline.inference.figure import ATTENTION_NOTE, EVIDENCE_NOTE
from vqaflow.pipeline.report.charts import (
    Line,
    draw_chart,
    make_coverage_line,
    make_epoch_line,
    make_step_line,
)
from vqaflow.pipeline.report.examples import ImageIndexer, build_examples, draw_thumbnails
from vqaflow.pipeline.report.label_check import MAX_CHECKED_ROWS, LabelCheck
from vqaflow.pipeline.report.run_result import RunResult
from vqaflow.pipeline.report.score_tables import (
    build_answer_type_rows,
    build_question_type_rows,
    list_controls,
)
from vqaflow.pipeline.report.templating import load_template

CURVES = (("Accuracy, %", "accuracy", 100), ("Loss", "loss", 1))  # title, name and scale
MAX_LISTED_IMAGES = 50
MAX_VISIBLE_CLASSES = 10
MAX_VISIBLE_LABEL_ERRORS = 12


def render_report(
    runs: Sequence[RunResult],
    checks: Sequence[DataCheck],
    image_indexers: Mapping[str, ImageIndexer],
    *,
    label_check: LabelCheck | None,
    notes: Sequence[str],
    run_name: str | None,
) -> str:
    """Return the HTML of one page that compares `runs`, which share their data.

    Args:
        runs: One result for each model. The first selects the examples.
        checks: The data check of each model that was trained.
        image_indexers: By split, returns an index of the available images among some names.
        label_check: The search for label errors, or None if no split has answers.
        notes: Caveats about the scores, which the page begins with.
        run_name: The value of --run-name, for the title.
    """
    plan, annotations = runs[0].plan, runs[0].annotations
    network_runs = [run for run in runs if not run.plan.is_zero_shot]
    return load_template(__package__, "report.html").render(
        runs=runs,
        run_name=run_name,
        notes=notes,
        dataset=plan.dataset.name,
        split=plan.eval_split.name,
        encoders=list(dict.fromkeys(run.plan.encoder_name for run in network_runs)),
        caveat="" if plan.settings.data.features else plan.settings.detector.caveat,
        question_count=len(runs[0].questions.questions),
        skipped=_summarize_skipped(runs[0]),
        checked_splits=checks[0].splits if checks else [],
        findings=list(dict.fromkeys(line for check in checks for line in check.findings)),
        scores=_build_score_sections(runs, annotations) if annotations else None,
        labels=_build_label_section(label_check, image_indexers) if label_check else None,
        validation_charts=_draw_validation_charts(runs),
        training_charts=_draw_training_charts(runs) if network_runs else {},
        examples=build_examples(runs, image_indexers[plan.eval_split.name]),
        evidence_note=EVIDENCE_NOTE,
        attention_note=ATTENTION_NOTE,
        max_duration=max(max(run.durations.values()) for run in runs),
        max_visible_classes=MAX_VISIBLE_CLASSES,
        format_duration=_format_duration,
        messages=messages,
    )


def _build_score_sections(runs: Sequence[RunResult], annotations: Annotations) -> dict[str, Any]:
    """Return the template's values that need labels."""
    lines = []
    for run in runs:
        assert run.accuracy is not None
        lines.append(make_coverage_line(run.probabilities, run.accuracy))
    return {
        "controls": [title for title, _ in list_controls(runs)],
        "by_answer_type": build_answer_type_rows(runs, annotations),
        "by_question_type": build_question_type_rows(runs, annotations),
        "coverage_chart": draw_chart(lines, "Coverage, %"),
        "coverage": [dict(zip(line.x.tolist(), line.y, strict=True)) for line in lines],
        "wrong_count": np.count_nonzero(runs[0].accuracy == 0),
    }


def _build_label_section(
    check: LabelCheck, image_indexers: Mapping[str, ImageIndexer]
) -> dict[str, Any]:
    visible = (check.candidates or [])[:MAX_VISIBLE_LABEL_ERRORS]
    thumbnails = {
        split: draw_thumbnails(
            [row.image for row in visible if row.split == split], image_indexers[split]
        )
        for split in {row.split for row in visible}
    }
    return {
        "check": check,
        "max_rows": MAX_CHECKED_ROWS,
        "visible": [(row, thumbnails[row.split].get(row.image)) for row in visible],
    }


def _draw_validation_charts(runs: Sequence[RunResult]) -> dict[str, str]:
    """Return charts by title, or none if no model had a validation set."""

    def make_line(run: RunResult, name: str, scale: int) -> Line | None:
        values = run.curves.get(f"held_out_{name}")
        if values is None:
            return None
        return make_epoch_line(scale * values, run.attributes["chosen_epoch"])

    charts = {}
    for title, name, scale in CURVES:
        lines = [make_line(run, name, scale) for run in runs]
        if any(lines):
            charts[title] = draw_chart(lines, "Epoch")
    return charts


def _draw_training_charts(runs: Sequence[RunResult]) -> dict[str, str]:
    charts = {}
    for title, name, scale in CURVES:
        lines = [
            make_step_line(scale * run.curves[name], run.curves["questions"])
            if run.curves
            else None
            for run in runs
        ]
        charts[title] = draw_chart(lines, "Step")
    return charts


def _summarize_skipped(run: RunResult) -> dict[str, Any]:
    skipped = run.predictions.summarize_skipped(run.questions.image_names)
    return skipped | {
        "names": format_items(skipped["images"], MAX_LISTED_IMAGES),
        "in_training": run.attributes.get("skipped_questions", 0),
    }


def _format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"
