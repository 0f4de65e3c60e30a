"""Answers the evaluation split with the model of --from-model, for comparison."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.evaluation.base_comparison import BaseComparison
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.stages.fine_tuning import FineTuningStage
from vqaflow.pipeline.stages.prediction_outputs import PredictionOutputsStage
from vqaflow.pipeline.stages.predictions import PredictionsStage
from vqaflow.pipeline.stages.text_embeddings import TrainQuestionEmbeddingsStage
from vqaflow.pipeline.stages.tokens import TokensStage

if TYPE_CHECKING:
    from vqaflow.pipeline.inference.predictor import Predictor
    from vqaflow.pipeline.inference.split_answers import PairOutputStore

MAX_PROBE_IMAGES = 64
MAX_PROBE_QUESTIONS = 32


class BaseComparisonStage(FineTuningStage):
    """The base model's answers, and its agreement with the fine-tuned model."""

    kind = "comparisons"
    description = PredictionsStage.description

    @property
    def label(self) -> str:
        return self.plan.result_label

    def get_inputs(self) -> dict[str, Stage]:
        inputs = {**PredictionsStage.get(self.plan).inputs, "tokens": TokensStage.get(self.plan)}
        if embeddings := TrainQuestionEmbeddingsStage.find(self.plan):
            inputs["states of probes"] = embeddings
        return inputs

    def make_key(self) -> dict[str, Any]:
        return {}  # the model's key has the base model's hash

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.inference.predictor import Predictor

        settings = self.plan.settings
        assert settings.training.from_model
        base, fine_tuned = (
            Predictor.load(path, settings.runtime, settings.components)
            for path in (settings.training.from_model, self.inputs["model"].path)
        )
        questions = PredictionsStage.get(self.plan).questions.load()
        with PredictionOutputsStage.open_store(self.plan) as vlm_store:
            answers = self._predict_answers(base, questions, "states", vlm_store)
        probes = self._make_probes(questions)
        with self._run_vlm(probes, output_path.parent / "probes") as vlm_store:
            pairs = zip(
                self._predict_answers(base, probes, "states of probes", vlm_store),
                self._predict_answers(fine_tuned, probes, "states of probes", vlm_store),
                strict=True,
            )
        # A skipped image has the answer "". Fine-tuning may change the spelling of a class.
        agreement = [fold_case(old) == fold_case(new) for old, new in pairs if old]
        BaseComparison(answers, np.array(agreement, bool)).save(output_path)

    def _predict_answers(
        self,
        predictor: "Predictor",
        questions: Questions,
        embeddings_name: str,
        vlm_store: "PairOutputStore | None",
    ) -> list[str]:
        if not questions.questions:
            return []
        embeddings = self.inputs.get(embeddings_name)
        embeddings_path = embeddings.path if embeddings else None
        features_path = self.inputs["features"].path
        return predictor.predict_split(
            questions, features_path, embeddings_path, vlm_store=vlm_store
        ).answers

    def _run_vlm(
        self, probes: Questions, directory: Path
    ) -> "AbstractContextManager[PairOutputStore | None]":
        """Write and open the outputs for `probes` in `directory`, if the models have a VLM."""
        from vqaflow.pipeline.inference.split_answers import PairOutputStore

        stage = PredictionOutputsStage.find(self.plan)
        if not (stage and probes.questions):
            return nullcontext()
        directory.mkdir(exist_ok=True)
        path = directory / PARTIAL_FILE_NAME
        replace(stage.make_job(), questions=probes).write(path)
        return PairOutputStore(path, probes)

    def _make_probes(self, questions: Questions) -> Questions:
        """Pair images of `questions` with the base model's questions that have no new labels."""
        from vqaflow.pipeline.data.text.replay_rows import list_unlabeled_questions
        from vqaflow.pipeline.data.text.training_set import TrainingSet

        texts = list_unlabeled_questions(TrainingSet.load(self.inputs["tokens"].path))
        names = list(dict.fromkeys(questions.image_names))
        pairs = list(product(texts[:MAX_PROBE_QUESTIONS], names[:MAX_PROBE_IMAGES]))
        return Questions(
            np.arange(len(pairs)), [text for text, _ in pairs], [name for _, name in pairs]
        )
