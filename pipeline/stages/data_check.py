"""Checks the data for problems that would make a score misleading."""

from pathlib import Path
from typing import Any

from vqaflow.pipeline.console import log
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import read_training_images
from vqaflow.pipeline.stages.questions import AnnotationsStage, QuestionsStage, list_text_stages
from vqaflow.pipeline.stages.tokens import TokensStage


class DataCheckStage(Stage):
    """The counts of each split and the check's findings, as sentences."""

    kind = "checks"
    description = TokensStage.description
    priority = 1
    logs_findings = True  # False where the caller prints them

    @property
    def label(self) -> str:
        return self.plan.eval_split.label

    def get_inputs(self) -> dict[str, Stage]:
        return {
            "tokens": TokensStage.get(self.plan),
            "scored": list_text_stages(self.plan, self.plan.eval_split)[-1],
        }

    def get_prerequisites(self) -> list[Stage]:
        plan = self.plan
        return [stage for split in plan.splits.values() for stage in list_text_stages(plan, split)]

    def make_key(self) -> dict[str, Any]:
        dataset = self.plan.dataset
        return {
            "sources": {name: dataset.describe_source(name) for name in self.plan.splits},
            "notes": dataset.list_notes() + self._describe_base_model(),
            "rule": self.plan.rule,
        }

    def get_extras(self) -> dict[str, Any]:
        return {"layout": 2}  # a check that was written with fewer findings runs again

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.data.checks import check_data

        plan, key = self.plan, self.artifact.settings
        questions, annotations = {}, {}
        for name, split in plan.splits.items():
            questions[name] = QuestionsStage.get(plan, split).load()
            if split.has_answers:
                annotations[name] = AnnotationsStage.get(plan, split).load(plan.rule)
        result = check_data(
            questions,
            annotations,
            key["sources"],
            key["notes"],
            self.inputs["tokens"].path,
            plan.settings.text.max_words,
        )
        if self.logs_findings:
            log.info("%s", result)
        result.save(output_path)

    def _describe_base_model(self) -> list[str]:
        base_model = self.plan.settings.training.from_model
        if not base_model or read_training_images(base_model, self.plan.work_dir) is not None:
            return []
        return [
            f"{base_model.name} does not record its training images, so some may be scored here."
        ]
