"""Builds the vocabularies, and tokenizes the training questions."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqaflow.pipeline.data.datasets.sources import RemoteArchive
from vqaflow.pipeline.data.text.glove import fetch_glove, locate_glove
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.encoders import make_weights_key
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import StoredModel, load_model
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.stages.questions import AnnotationsStage, ExtraQuestionsStage, QuestionsStage

if TYPE_CHECKING:
    from vqaflow.pipeline.data.text.training_set import TrainingSet

REPLAY_VERSION = 2  # increment it to change which rows a fine-tuning run replays


class TokensStage(Stage):
    """The vocabularies, token ids and soft answer scores of the training splits."""

    kind = "tokens"
    description = "Tokenizing"
    priority = 1

    @property
    def label(self) -> str:
        return self.plan.dataset.label

    @cached_property
    def glove(self) -> Path | Remote | None:
        """The word vectors of --glove: a local file, a download, or None."""
        return locate_glove(self.plan.settings.text.glove, self.plan.locator)

    def get_inputs(self) -> dict[str, Stage]:
        inputs: dict[str, Stage] = {
            f"{split.name} annotations": AnnotationsStage.get(self.plan, split)
            for split in self.plan.train_splits
        }
        if ExtraQuestionsStage.is_used(self.plan):
            inputs["extra questions"] = ExtraQuestionsStage.get(self.plan)
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        return [QuestionsStage.get(self.plan, split) for split in self.plan.train_splits]

    def make_key(self) -> dict[str, Any]:
        plan = self.plan
        if not plan.is_training:
            raise PipelineError(
                "--use-model has no training data to tokenize or check, and neither has --model "
                "zero-shot. Run Predict, ScoreModel, Report or FullPipeline."
            )
        text, hasher = plan.settings.text, plan.locator.hasher
        base_model = plan.settings.training.from_model
        pretrained = plan.settings.model.questions.pretrained
        key = text.model_dump() | {
            "answer_list": text.answer_list and hasher.hash_path(text.answer_list),
            "from_model": base_model and hasher.hash_path(base_model),
            "pretrained": pretrained and make_weights_key(pretrained, hasher),
            "glove": self._hash_glove(),
        }
        if plan.dataset.tokenizer_style != "vqa":
            key["tokenizing"] = plan.dataset.tokenizer_style
        if plan.class_rule:
            key["rule"] = plan.class_rule
        if base_model:
            key["replay"] = REPLAY_VERSION
        return key

    def check_requirements(self, preflight: Preflight) -> None:
        if isinstance(self.glove, Remote):
            path = self.glove.get_path(self.plan.locator.download_directory)
            preflight.check_download(RemoteArchive(self.glove, path))

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.data.text.training_set import Vocabularies, tokenize_questions

        plan = self.plan
        splits = [
            (
                QuestionsStage.get(plan, split).load(),
                AnnotationsStage.get(plan, split).load(plan.class_rule),
            )
            for split in plan.train_splits
        ]
        extra_split = None
        if extra_stage := self.inputs.get("extra questions"):
            names = (name for questions, _ in splits for name in questions.image_names)
            extra_split = plan.dataset.get_extra_questions().filter_by_images(
                extra_stage.path, names
            )
        base, base_vocabularies = None, None
        if base_path := plan.settings.training.from_model:
            base = load_model(base_path)
            metadata = base.metadata
            base_vocabularies = Vocabularies(metadata.tokenizer, metadata.words, metadata.answers)
        training_set = tokenize_questions(
            splits,
            plan.settings.text,
            pretrained=plan.settings.model.questions.pretrained,
            glove=fetch_glove(self.glove, plan.locator.download_directory) if self.glove else None,
            extra=extra_split,
            base=base_vocabularies,
            style=plan.dataset.tokenizer_style,
        )
        if base:
            training_set = _add_base_entries(training_set, base)
        training_set.save(output_path)

    def _hash_glove(self) -> str | None:
        if isinstance(self.glove, Path):
            return self.plan.locator.hasher.hash_path(self.glove)
        return self.glove.fingerprint if self.glove else None


def _add_base_entries(training_set: "TrainingSet", base: StoredModel) -> "TrainingSet":
    """Add the classes that `base` was trained on, and the questions to replay."""
    from tokenizers import Tokenizer

    from vqaflow.pipeline.data.text.synthetic_questions import sample_questions

    metadata = base.metadata
    untrained = set(metadata.untrained_answers)
    synthetic_questions = []
    if base.uncertainty:
        bigrams = base.uncertainty.question_detector.bigrams
        synthetic_questions = sample_questions(bigrams, Tokenizer.from_str(metadata.tokenizer))
    return replace(
        training_set,
        inherited_questions=metadata.repeated_questions,
        inherited_classes=np.flatnonzero([answer not in untrained for answer in metadata.answers]),
        synthetic_questions=synthetic_questions,
    )
