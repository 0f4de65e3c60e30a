"""Reads each split's questions and annotations, downloading their files if necessary."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import SplitStage, Stage


class QuestionsStage(SplitStage):
    """A split's questions."""

    kind = "questions"
    description = "Reading questions"
    priority = 1
    is_data = True
    is_shared = True

    def make_key(self) -> dict[str, Any]:
        dataset = self.split.dataset
        return {
            "split": self.split.label,
            "file": dataset.hash_questions(self.split.name),
            "max_images": dataset.max_images,
        }

    def check_requirements(self, preflight: Preflight) -> None:
        preflight.check_download(self.split.dataset.get_question_file(self.split.name).source)

    def write(self, output_path: Path, *, force: bool) -> None:
        self.split.dataset.get_questions(self.split.name).save(output_path)

    def load(self) -> Questions:
        """Read the artifact."""
        return Questions.load(self.path)


class AnnotationsStage(SplitStage):
    """A split's answers, in the order of its questions."""

    kind = "annotations"
    description = QuestionsStage.description
    priority = 1
    is_data = True
    is_shared = True

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [
            cls.get(plan, split)
            for plan in plans
            for split in plan.splits.values()
            if split.has_answers
        ]

    def get_inputs(self) -> dict[str, Stage]:
        return {"questions": QuestionsStage.get(self.plan, self.split)}

    def make_key(self) -> dict[str, Any]:
        return {"file": self.split.dataset.hash_annotations(self.split.name)}

    def check_requirements(self, preflight: Preflight) -> None:
        preflight.check_download(self.split.dataset.get_annotation_file(self.split.name).source)

    def write(self, output_path: Path, *, force: bool) -> None:
        self.split.dataset.get_annotations(self.split.name).save(output_path)

    def load(self, rule: str | None = None) -> Annotations:
        """Read the artifact. `rule` overrides the scoring rule that it stores."""
        annotations = Annotations.load(self.path)
        return replace(annotations, rule=rule or annotations.rule)


class ExtraQuestionsStage(Stage):
    """Further training questions from another source, such as Visual Genome."""

    kind = "genome"
    description = QuestionsStage.description
    priority = 1
    is_data = True
    label = "pairs"

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if cls.is_used(plan)]

    @staticmethod
    def is_used(plan: Plan) -> bool:
        """Return whether --train-splits names one of the data set's extra splits."""
        data = plan.settings.data
        return plan.is_training and not set(data.train_splits).isdisjoint(data.extra_splits)

    def make_key(self) -> dict[str, Any]:
        return {
            "files": [file.fingerprint for file in self.plan.dataset.get_extra_questions().files]
        }

    def check_requirements(self, preflight: Preflight) -> None:
        for file in self.plan.dataset.get_extra_questions().files:
            preflight.check_download(file.source)

    def write(self, output_path: Path, *, force: bool) -> None:
        self.plan.dataset.get_extra_questions().write(output_path)


def list_text_stages(plan: Plan, split: Split) -> list[Stage]:
    """Return the stages of a split's questions and, if it has answers, of its annotations."""
    stages: list[Stage] = [QuestionsStage.get(plan, split)]
    if split.has_answers:
        stages.append(AnnotationsStage.get(plan, split))
    return stages
