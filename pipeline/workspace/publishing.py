"""Copies a finished run's results to its directory in `runs/`, under stable names."""

import filecmp
import json
import os
import shutil
from pathlib import Path
from typing import Any

from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import Scores, read_metrics
from vqaflow.pipeline.evaluation.text_tables import encode_csv
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.io.files import copy_if_changed, get_temporary_path, translate_write_errors
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.io.result_files import (
    find_unused_path,
    is_edited,
    publish_files,
    skip_if_read_only,
)
from vqaflow.pipeline.settings.changes import find_changed_settings
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.final_model import get_model_stage
from vqaflow.pipeline.stages.questions import list_text_stages
from vqaflow.pipeline.stages.report import ReportStage, read_run_name
from vqaflow.pipeline.stages.scores import ScoresStage, get_run_directory
from vqaflow.pipeline.stages.zero_shot_predictions import get_predictions_stage


def publish_run(plan: Plan, report: ReportStage | None = None) -> Path:
    """Fill the run's directory, point `runs/latest` at it, and return it.

    Unchanged files are not rewritten. report.html is written only if `report` is up to date.
    """
    directory = get_run_directory(plan)
    latest = directory.with_name("latest")
    contents = _render_text_files(plan, report)
    copies = {"model.h5": get_model_stage(plan).path}
    if plan.eval_split.has_answers:
        copies["scores.h5"] = ScoresStage.get(plan).path
    with (
        skip_if_read_only(directory, [*contents, *copies]),
        translate_write_errors(directory),
        acquire_lock(latest, quiet=True),
    ):
        directory.mkdir(exist_ok=True)
        changed = [name for name, path in copies.items() if copy_if_changed(path, directory / name)]
        report_path = directory / "report.html"
        if "model.h5" in changed and report_path.exists() and not is_edited(report_path):
            report_path.unlink()  # it describes an earlier model
        publish_files(directory, contents)
        _update_latest_symlink(latest, directory)
    return directory


def _update_latest_symlink(latest: Path, directory: Path) -> None:
    if latest.is_dir() and not latest.is_symlink():
        _remove_dereferenced_latest(latest)
    if latest.resolve() != directory.resolve():
        symlink = get_temporary_path(latest)
        symlink.unlink(missing_ok=True)
        os.symlink(directory.name, symlink, target_is_directory=True)
        symlink.replace(latest)


def _remove_dereferenced_latest(latest: Path) -> None:
    """Remove a `latest` that copying turned into a directory, or rename it if it is unique."""
    names = [path.name for path in latest.iterdir()]
    for run_directory in latest.parent.glob("[!.]*-*/"):
        if filecmp.cmpfiles(latest, run_directory, names, shallow=False)[0] == names:
            shutil.rmtree(latest)
            return
    new_path = latest.rename(find_unused_path(latest, "copy"))
    log.warning(
        "runs/latest was a directory with files that no run has, and was renamed to %s",
        format_path(new_path),
    )


def _render_text_files(plan: Plan, report: ReportStage | None) -> dict[str, bytes]:
    split = plan.eval_split
    predictions = Predictions.load(get_predictions_stage(plan).path)
    contents = {"settings.json": json.dumps(_make_settings_record(plan), indent=2).encode()}
    if split.has_answers:
        contents["metrics.json"] = json.dumps(_make_metrics_record(plan), indent=2).encode()
    if report and report.artifact.is_current():
        contents |= report.read_files(plan)
    if plan.dataset.reads_tables:
        columns = predictions.to_columns(split.dataset.get_questions(split.name))
        if split.has_answers:
            accuracy = Scores.load(ScoresStage.get(plan).path).accuracy[0]
            columns |= split.dataset.get_annotations(split.name).to_columns(accuracy)
        contents["predictions.csv"] = encode_csv(columns)
    contents["predictions.json"] = predictions.to_json(plan.dataset.prediction_schema)
    return contents


def _make_metrics_record(plan: Plan) -> dict[str, Any]:
    labels = {
        "model": plan.model_label,
        "detector": plan.encoder_name.name,
        "detector_weights": plan.encoder_name.weights,
        "dataset": plan.dataset.label,
        "split": plan.eval_split.name,
    }
    if run_name := read_run_name(plan):
        labels["name"] = run_name
    return labels | read_metrics(ScoresStage.get(plan).path)


def _make_settings_record(plan: Plan) -> dict[str, Any]:
    """Return every setting, with hashes of the code and the data that distinguish this run."""
    record = plan.settings.to_nested_dict()
    record["runtime"]["run_name"] = read_run_name(plan)
    data_stages = [stage for split in plan.train_splits for stage in list_text_stages(plan, split)]
    return record | {
        "changed": find_changed_settings(plan.settings),
        "code": {} if plan.is_zero_shot else _collect_code_hashes(plan),
        "training_data": compute_fingerprint([stage.artifact.fingerprint for stage in data_stages]),
    }


def _collect_code_hashes(plan: Plan) -> dict[str, str]:
    code_hashes = dict(get_model_stage(plan).artifact.settings["code"])
    features_key = get_features_stage(plan, plan.eval_split).artifact.settings
    if "code" in features_key:
        code_hashes["detector"] = features_key["code"]
    return code_hashes
