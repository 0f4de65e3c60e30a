"""Prints the results at the end of a command."""

from collections.abc import Sequence
from pathlib import Path

from vqaflow.pipeline.console import format_path
from vqaflow.pipeline.console.tracing import trace_span
from vqaflow.pipeline.data.checks import DataCheck, describe_out_of_vocabulary_answers
from vqaflow.pipeline.evaluation.accuracy import Metrics
from vqaflow.pipeline.evaluation.messages import (
    describe_base_model,
    describe_calibration,
    describe_classes,
    describe_controls,
    describe_overlap,
    format_question_count,
    list_score_caveats,
)
from vqaflow.pipeline.evaluation.score import group_metrics_by_rule, read_metrics
from vqaflow.pipeline.evaluation.text_tables import format_score_table
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.stages.data_check import DataCheckStage
from vqaflow.pipeline.stages.final_model import list_model_notes
from vqaflow.pipeline.stages.model_facts import read_decisions
from vqaflow.pipeline.stages.report import ReportStage
from vqaflow.pipeline.stages.scores import ScoresStage
from vqaflow.pipeline.workspace.publishing import publish_run


@trace_span("publishing")
def publish_and_print_results(plans: Sequence[Plan]) -> None:
    """Publish each model's run, then print the scores and the paths of the results."""
    report = ReportStage(plans)
    directories = [publish_run(plan, report) for plan in plans]
    last_plan = plans[-1]
    metrics = {
        plan: read_metrics(ScoresStage.get(plan).path)
        for plan in plans
        if plan.eval_split.has_answers
    }

    title = f"{last_plan.dataset.label}, {last_plan.eval_split.name} split"
    if metrics:
        title += f": {format_question_count(metrics[last_plan])}"
    encoder_names = dict.fromkeys(str(plan.encoder_name) for plan in plans)
    print(f"\n{title}\nImage encoder: {' and '.join(encoder_names)}\n")
    if metrics:
        print(_format_scores(metrics), end="\n\n")
        if skipped := metrics[last_plan].get("skipped"):
            print(f"{skipped['questions']:,} question(s) on skipped images count as wrong.")
        print(*_list_caveats(metrics), sep="\n")
    elif not last_plan.dataset.reads_tables:
        print("To score the predictions, submit predictions.json to the challenge.")
    for plan in plans:
        for decision in read_decisions(plan):
            print(f"{plan.model_label}: {decision}" if len(plans) > 1 else decision)
    print()
    _print_paths(directories)
    if any(plan.is_training for plan in plans):
        print(f"Learning curves: tensorboard --logdir {format_path(last_plan.work_dir / 'logs')}")


def print_data_checks(plans: Sequence[Plan]) -> None:
    """Print the data check, once for all the models that share it."""
    checks = (DataCheck.load(DataCheckStage.get(plan).path) for plan in plans)
    print(*dict.fromkeys(map(str, checks)), sep="\n")


def _print_paths(run_directories: Sequence[Path]) -> None:
    for directory in run_directories:
        file_names = sorted(path.name for path in directory.iterdir())
        print(f"{format_path(directory)}/  {' '.join(file_names)}")
    last_directory = run_directories[-1]
    latest = last_directory.with_name("latest")
    if latest.resolve() == last_directory.resolve():
        print(f"{format_path(latest)} points to {last_directory.name}")


def _list_caveats(metrics_by_plan: dict[Plan, Metrics]) -> list[str]:
    lines = []
    for plan, metrics in metrics_by_plan.items():
        prefix = f"{plan.model_label}: " if len(metrics_by_plan) > 1 else ""
        if "base_model" in metrics:
            lines.append(prefix + describe_base_model(metrics))
        lines += [prefix + caveat for caveat in list_score_caveats(metrics)]
        if "controls" in metrics:
            lines.append(prefix + describe_controls(metrics))
        lines += [
            prefix + describe_classes(metrics["per_class"]),
            prefix + describe_calibration(metrics),
        ]
        lines += list_model_notes(plan)
        if overlap := metrics.get("overlap"):
            lines.append(prefix + describe_overlap(overlap, plan.eval_split.name))
        if percent := metrics.get("outside_classes"):
            lines.append(
                f"{percent:.2f}% of the scored questions have an answer outside the answer list."
                if plan.is_zero_shot
                else describe_out_of_vocabulary_answers(percent)
            )
    return list(dict.fromkeys(lines))


def _format_scores(metrics_by_plan: dict[Plan, Metrics]) -> str:
    rows = []
    for plan, metrics in metrics_by_plan.items():
        labels = {"model": plan.model_label, "detector": plan.encoder_name.name}
        for rule, rule_metrics in group_metrics_by_rule(metrics).items():
            rows.append((labels | {"rule": rule}, rule_metrics))
            if base_metrics := rule_metrics.get("base_model"):
                rows.append((labels | {"model": "base model", "rule": rule}, base_metrics))
    return format_score_table(rows)
