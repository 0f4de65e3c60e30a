"""Encodes each distinct question and answer with a frozen text model."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from vqaflow.extract.config.base import TEXT_EMBEDDINGS_VERSION
from vqaflow.pipeline.features.encoders import make_weights_key
from vqaflow.pipeline.features.text_embedding_size import estimate_embedding_bytes
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.stages.questions import ExtraQuestionsStage, QuestionsStage
from vqaflow.pipeline.stages.tokens import TokensStage


class TextEmbeddingsStage(Stage):
    """The hidden states of some texts. A subclass says which texts, and which model reads them."""

    kind = "states"
    description = "Encoding texts"
    priority = 1

    @classmethod
    @abstractmethod
    def get_model_name(cls, plan: Plan) -> str | None:
        """Return the text model's hub name or directory, or None if `plan` needs no such stage."""

    @abstractmethod
    def load_texts(self) -> list[str]:
        """Return the texts to encode, which may repeat."""

    @classmethod
    def find(cls, plan: Plan) -> Self | None:
        """Return the instance for `plan`, or None if it needs none."""
        return cls.get(plan) if cls.get_model_name(plan) else None

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [stage for stage in map(cls.find, plans) if stage]

    @property
    def model_name(self) -> str:
        name = self.get_model_name(self.plan)
        assert name
        return name

    def make_key(self) -> dict[str, Any]:
        return {
            "texts": self.label,
            "version": TEXT_EMBEDDINGS_VERSION,
            "model": make_weights_key(self.model_name, self.plan.locator.hasher),
            "max_words": self.plan.settings.text.max_words,
            "precision": self.plan.settings.runtime.precision,
        }

    def list_question_splits(self) -> list[Split]:
        """Return the splits whose questions are encoded, for preflight's estimate of the size."""
        return []

    def check_requirements(self, preflight: Preflight) -> None:
        texts = []
        for split in self.list_question_splits():
            texts += split.dataset.get_questions(split.name).questions
        if texts:
            max_words = self.plan.settings.text.max_words
            size = estimate_embedding_bytes(self.model_name, texts, max_words)
            preflight.add_storage("text embeddings", self.path, size)

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.features.text_embeddings import open_text_model, write_text_embeddings

        settings = self.plan.settings
        model = open_text_model(
            self.model_name, settings.runtime.device, settings.runtime.precision
        )
        reusable = [] if force else sorted(self.path.parent.glob(f"{self.plan.dataset.label}-*.h5"))
        write_text_embeddings(
            output_path, model, self.load_texts(), settings.text.max_words, reusable
        )

    def _load_tokenized_texts(self, name: str) -> list[str]:
        with open_hdf5(TokensStage.get(self.plan).path) as file:
            return read_strings(file, name)


class TrainQuestionEmbeddingsStage(TextEmbeddingsStage):
    """The training questions, including those that fine-tuning replays."""

    @classmethod
    def get_model_name(cls, plan: Plan) -> str | None:
        return plan.settings.question_model if plan.is_training else None

    @property
    def label(self) -> str:
        return f"{self.plan.dataset.label}-training"

    def get_inputs(self) -> dict[str, Stage]:
        plan = self.plan
        inputs: dict[str, Stage] = {
            split.name: QuestionsStage.get(plan, split) for split in plan.train_splits
        }
        # Tokenizing selects the extra questions and the replayed ones.
        if ExtraQuestionsStage.is_used(plan) or plan.settings.training.from_model:
            inputs["tokens"] = TokensStage.get(plan)
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        return [TokensStage.get(self.plan)]

    def list_question_splits(self) -> list[Split]:
        return self.plan.train_splits

    def load_texts(self) -> list[str]:
        names = ["questions"]
        if self.plan.settings.training.from_model:
            names += ["inherited_questions", "synthetic_questions"]
        return [text for name in names for text in self._load_tokenized_texts(name)]


class AnswerEmbeddingsStage(TextEmbeddingsStage):
    """A prompt for each answer class."""

    @classmethod
    def get_model_name(cls, plan: Plan) -> str | None:
        return plan.settings.answer_model if plan.is_training else None

    @property
    def label(self) -> str:
        return f"{self.plan.dataset.label}-answers"

    def get_inputs(self) -> dict[str, Stage]:
        return {"tokens": TokensStage.get(self.plan)}

    def load_texts(self) -> list[str]:
        from vqaflow.pipeline.features.text_embeddings import make_answer_prompts

        return make_answer_prompts(self._load_tokenized_texts("answers"))


class EvalQuestionEmbeddingsStage(TextEmbeddingsStage):
    """The questions of the evaluation split."""

    @classmethod
    def get_model_name(cls, plan: Plan) -> str | None:
        return plan.settings.question_model

    @property
    def label(self) -> str:
        return self.plan.eval_split.label

    @property
    def questions(self) -> QuestionsStage:
        return QuestionsStage.get(self.plan, self.plan.eval_split)

    def get_inputs(self) -> dict[str, Stage]:
        return {"questions": self.questions}

    def list_question_splits(self) -> list[Split]:
        return [self.plan.eval_split]

    def load_texts(self) -> list[str]:
        return self.questions.load().questions
