"""Trains a student that needs no VLM, on the labeled rows and a teacher's answers to the others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.datasets.table_splits import UNLABELED_SPLIT
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.vlm_store import VlmOutputStore
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.model_file.blend import record_decisions
from vqaflow.pipeline.stages.blending import BlendedModelStage, get_teacher_stage
from vqaflow.pipeline.stages.features import FeaturesStage, get_features_stage
from vqaflow.pipeline.stages.model import TrainedModelStage
from vqaflow.pipeline.stages.prediction_outputs import PredictionOutputsStage
from vqaflow.pipeline.stages.questions import QuestionsStage
from vqaflow.pipeline.stages.text_embeddings import TrainQuestionEmbeddingsStage


def get_unlabeled_split(plan: Plan) -> Split:
    """Return the training table's rows that have no answer.

    Raises:
        PipelineError: The run has no such table, or it fine-tunes a model.
    """
    if not plan.dataset.reads_tables or plan.settings.training.from_model:
        raise PipelineError(
            "--distill trains a new model on a table in which some rows have no answer. Use "
            "--dataset custom, and omit --from-model."
        )
    return plan.stage_cache.setdefault(UNLABELED_SPLIT, Split(UNLABELED_SPLIT, plan.dataset))


class DistillationStage(Stage):
    """A stage that runs only with --distill."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if plan.is_distilling]


class UnlabeledOutputsStage(PredictionOutputsStage):
    """The teacher's VLM on the unlabeled rows."""

    @classmethod
    def find(cls, plan: Plan) -> "UnlabeledOutputsStage | None":
        is_needed = plan.is_distilling and plan.may_use_vlm
        return cls.get(plan, get_unlabeled_split(plan)) if is_needed else None


class StudentEmbeddingsStage(TrainQuestionEmbeddingsStage):
    """The labeled and the unlabeled questions."""

    @classmethod
    def get_model_name(cls, plan: Plan) -> str | None:
        return plan.settings.question_model if plan.is_distilling else None

    @property
    def unlabeled(self) -> QuestionsStage:
        return QuestionsStage.get(self.plan, get_unlabeled_split(self.plan))

    def get_inputs(self) -> dict[str, Stage]:
        return super().get_inputs() | {UNLABELED_SPLIT: self.unlabeled}

    def list_question_splits(self) -> list[Split]:
        return [*super().list_question_splits(), self.unlabeled.split]

    def load_texts(self) -> list[str]:
        return super().load_texts() + self.unlabeled.load().questions


class TeacherLabelsStage(DistillationStage):
    """The tokenized training set, followed by the rows that the teacher labels."""

    kind = "distillation"
    description = "Training"

    @property
    def label(self) -> str:
        return self.plan.dataset.label

    def get_inputs(self) -> dict[str, Stage]:
        plan, split = self.plan, get_unlabeled_split(self.plan)
        inputs: dict[str, Stage] = {
            **TrainedModelStage.get(plan).inputs,
            "teacher": get_teacher_stage(plan),
            "questions": QuestionsStage.get(plan, split),
            "features": get_features_stage(plan, split),
        }
        if embeddings := StudentEmbeddingsStage.find(plan):
            inputs["states"] = embeddings
        if outputs := UnlabeledOutputsStage.find(plan):
            inputs["vlm"] = outputs
            inputs["training outputs"] = BlendedModelStage.get(plan).outputs
        return inputs

    def make_key(self) -> dict[str, Any]:
        return {}

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.data.text.tokenizer import encode_questions
        from vqaflow.pipeline.inference.predictor import Predictor
        from vqaflow.pipeline.training.distillation import Teachers

        settings, inputs = self.plan.settings, self.inputs
        model = Predictor.load(inputs["teacher"].path, settings.runtime, settings.components)
        vlm_outputs = None
        if model.vlm_name:
            with VlmOutputStore([inputs["training outputs"].path]) as store:
                vlm_outputs = store.read()
        trainer = TrainedModelStage.get(self.plan).make_blend_trainer(inputs["teacher"].path)
        teachers = Teachers(model.scorer, trainer, vlm_outputs)

        questions = Questions.load(inputs["questions"].path)
        opening = model.backend.open_split(
            questions,
            encode_questions(model.tokenizer, questions.questions, settings.text.max_words),
            inputs["features"].path,
            inputs["states"].path if "states" in inputs else None,
            check_detector=True,
        )
        with opening as split, UnlabeledOutputsStage.open_store(self.plan) as vlm_store:
            batches = split.score_batches(split.image_indices)
            teachers.append_rows(questions, batches, vlm_store).save(output_path)


class DistilledModelStage(DistillationStage, TrainedModelStage):
    """The student. Only the user's rows validate and calibrate it.

    It has no blend, whose held-out predictions would see their labels through the teacher's.
    """

    @property
    def scores_training_images(self) -> bool:
        return False  # `Teachers` withholds whole groups

    @property
    def features(self) -> list[FeaturesStage]:
        return [*super().features, get_features_stage(self.plan, get_unlabeled_split(self.plan))]

    def get_inputs(self) -> dict[str, Stage]:
        inputs = super().get_inputs() | {"tokens": TeacherLabelsStage.get(self.plan)}
        if questions := StudentEmbeddingsStage.find(self.plan):
            inputs["states of questions"] = questions
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        return [*super().get_prerequisites(), get_teacher_stage(self.plan)]

    def finish_model(self, output_path: Path) -> None:
        teacher_path = get_teacher_stage(self.plan).path
        vlm_name = ModelMetadata.load(teacher_path).vlm.get("name", "")
        row_count = len(self.plan.dataset.get_questions(UNLABELED_SPLIT).questions)
        teacher = f"a teacher that uses {vlm_name}" if vlm_name else "a teacher without a VLM"
        sentence = (
            f"The model also learned from {row_count:,} unlabeled rows, answered by {teacher}."
        )
        record_decisions(output_path, [sentence], teacher_vlm=vlm_name)
