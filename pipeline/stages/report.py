"""Renders one HTML page on all the models of a command."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.evaluation.text_tables import format_csv
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.stage import STAGE_CLASSES, Stage
from vqaflow.pipeline.io.hdf5 import load_fields, save_fields
from vqaflow.pipeline.stages.data_check import DataCheckStage
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.final_model import get_model_stage, list_model_notes
from vqaflow.pipeline.stages.images import ImagesStage
from vqaflow.pipeline.stages.model_facts import read_decisions
from vqaflow.pipeline.stages.questions import AnnotationsStage, QuestionsStage, list_text_stages
from vqaflow.pipeline.stages.scores import (
    RESULT_LAYOUT,
    ScoresStage,
    get_result_stage,
    get_run_directory,
)
from vqaflow.pipeline.stages.zero_shot_predictions import get_predictions_stage

if TYPE_CHECKING:
    from vqaflow.pipeline.report.label_check import LabelCheck
    from vqaflow.pipeline.report.run_result import RunResult

CSV_ENCODING = "utf-8-sig"  # as in `encode_csv`


class ReportStage(Stage):
    """The content of report.html and of its two tables, for plans that share their data."""

    kind = "reports"
    description = ScoresStage.description

    def __init__(self, plans: Sequence[Plan]) -> None:
        super().__init__(plans[0])
        self.plans = plans

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls(plans)]

    @property
    def label(self) -> str:
        return self.plan.eval_split.label

    def get_inputs(self) -> dict[str, Stage]:
        inputs: dict[str, Stage] = {}
        for index, plan in enumerate(self.plans):
            inputs[f"{index} {plan.result_label}"] = get_result_stage(plan)
            if plan.is_training:
                inputs[f"{index} check"] = DataCheckStage.get(plan)
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        stages = list_text_stages(self.plan, self.plan.eval_split)
        for plan in self.plans:
            if plan.is_zero_shot:
                stages.append(ImagesStage.get(plan, plan.eval_split))
            else:
                features = get_features_stage(plan, plan.eval_split)
                stages += [features, *features.inputs.values()]  # with any image index
            stages += [get_model_stage(plan), get_predictions_stage(plan)]
        return stages

    def make_key(self) -> dict[str, Any]:
        return {"names": [read_run_name(plan) for plan in self.plans]}

    def get_extras(self) -> dict[str, Any]:
        return RESULT_LAYOUT | {"tables": True}

    def list_used_paths(self) -> list[Path]:
        return [self.path, *map(get_run_directory, self.plans)]

    def write(self, output_path: Path, *, force: bool) -> None:
        runs = [self._load_run_result(plan) for plan in self.plans]
        label_check = self._check_labels()
        fields: dict[str, Any] = {"html": self._render_page(runs, label_check)}
        if self.plan.eval_split.has_answers:
            fields["wrong_answers"] = [format_csv(run.collect_wrong_answers()) for run in runs]
        if label_check and label_check.candidates is not None:
            fields["label_errors"] = format_csv(label_check.to_columns())
        save_fields(output_path, fields)

    def render(self) -> str:
        """Return the page's HTML. The stage's dependencies must be up to date."""
        runs = [self._load_run_result(plan) for plan in self.plans]
        return self._render_page(runs, self._check_labels())

    def read_files(self, plan: Plan) -> dict[str, bytes]:
        """Return the files for the run directory of one of `plans`, by name."""
        fields = load_fields(self.path)
        files = {"report.html": fields["html"].encode()}
        if "wrong_answers" in fields:
            table = fields["wrong_answers"][self.plans.index(plan)]
            files["wrong_answers.csv"] = table.encode(CSV_ENCODING)
        if "label_errors" in fields:
            files["label_errors.csv"] = fields["label_errors"].encode(CSV_ENCODING)
        return files

    def _render_page(self, runs: Sequence["RunResult"], label_check: "LabelCheck | None") -> str:
        from vqaflow.pipeline.data.checks import DataCheck
        from vqaflow.pipeline.report.page import render_report

        checks = [DataCheckStage.get(plan) for plan in self.plans if plan.is_training]
        return render_report(
            runs,
            [DataCheck.load(check.path) for check in checks],
            {name: partial(self._index_images, split) for name, split in self.plan.splits.items()},
            label_check=label_check,
            notes=list_model_notes(self.plan),
            run_name=read_run_name(self.plan),
        )

    def _check_labels(self) -> "LabelCheck | None":
        """Search the splits with answers for label errors, or return None if there are none.

        A training split whose artifacts were deleted is left out, and not extracted again. The
        search needs image features, which --model zero-shot does not extract.
        """
        from vqaflow.pipeline.report.label_check import LabeledSplit, check_labels

        plan = next((plan for plan in self.plans if not plan.is_zero_shot), None)
        if plan is None:
            return None
        splits = []
        for split in plan.splits.values():
            if not split.has_answers:
                continue
            questions = QuestionsStage.get(plan, split)
            annotations = AnnotationsStage.get(plan, split)
            features = get_features_stage(plan, split)
            if all(stage.path.exists() for stage in (questions, annotations, features)):
                splits.append(
                    LabeledSplit(split.name, questions.load(), annotations.load(), features.path)
                )
        return check_labels(splits) if splits else None

    def _load_run_result(self, plan: Plan) -> "RunResult":
        from vqaflow.pipeline.report.run_result import RunResult

        split = plan.eval_split
        questions = QuestionsStage.get(plan, split).load()
        return RunResult(
            plan,
            questions,
            AnnotationsStage.get(plan, split).load() if split.has_answers else None,
            model_path=get_model_stage(plan).path,
            features_path=None if plan.is_zero_shot else get_features_stage(plan, split).path,
            predictions_path=get_predictions_stage(plan).path,
            scores_path=ScoresStage.get(plan).path if split.has_answers else None,
            decisions=read_decisions(plan),
            durations=_read_durations(get_result_stage(plan)),
        )

    def _index_images(self, split: Split, names: Sequence[str]) -> ImageIndex:
        """Return an index that has those of the images `names` of `split` that are available."""
        images = None if self.plan.settings.data.features else ImagesStage.get(self.plan, split)
        if images and images.path.exists():
            return ImageIndex.load(images.path)
        return split.dataset.index_local_images(split.name, names)


def read_run_name(plan: Plan) -> str | None:
    """Return --run-name, or else the name that an earlier command gave this run."""
    if name := plan.settings.runtime.run_name:
        return name
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((get_run_directory(plan) / "settings.json").read_bytes())
        return stored["runtime"]["run_name"]
    return None


def list_pipeline_goals(plans: Sequence[Plan]) -> list[Stage]:
    """Return the goals of a full run: each plan's predictions and scores, and the report."""
    goals: list[Stage] = []
    for plan in plans:
        goals += [get_predictions_stage(plan), get_result_stage(plan)]
    return [*goals, ReportStage(plans)]


def _read_durations(result: Stage) -> dict[str, float]:
    """Return the seconds spent on `result` and its inputs, by stage. Deleted files count as 0."""
    descriptions = {stage_class.kind: stage_class.description for stage_class in STAGE_CLASSES}
    kinds = {artifact.path: artifact.kind for artifact in result.artifact.iter_lineage()}
    durations = dict.fromkeys(descriptions.values(), 0.0)
    for path, kind in kinds.items():
        durations[descriptions[kind]] += (read_header(path) or {}).get("seconds", 0)
    return durations
