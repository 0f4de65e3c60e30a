"""Collects the answers to a split's questions from the network's batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.features.vlm_store import VlmOutputStore
from vqaflow.pipeline.inference.answer_scoring import AnswerScorer, require_finite
from vqaflow.pipeline.inference.backends.base import BatchScores
from vqaflow.pipeline.inference.blending.blend import AnswerDistribution
from vqaflow.pipeline.inference.uncertainty.calibration import TopClasses


class PairOutputStore(VlmOutputStore):
    """A VLM outputs file that is read by image name and question text. `pairs` are its rows."""

    def __init__(self, path: Path, pairs: Questions) -> None:
        super().__init__([path])
        keys = zip(pairs.image_names, pairs.questions, strict=True)
        self._index_by_pair = {key: index for index, key in enumerate(keys)}

    def read_pairs(self, questions: Questions, rows: Sequence[int]) -> VlmOutputs:
        """Return the outputs for the `rows` of `questions`."""
        keys = [(questions.image_names[row], questions.questions[row]) for row in rows]
        return self.read(np.array([self._index_by_pair[key] for key in keys]))


def compute_batch_distribution(
    scorer: AnswerScorer,
    batch: BatchScores,
    questions: Questions,
    vlm_store: PairOutputStore | None,
) -> AnswerDistribution:
    """Return the uncalibrated distributions for a `batch` of `questions`."""
    assert batch.read_probabilities
    rows = batch.question_indices.tolist()
    return scorer.compute_distribution(
        batch.read_probabilities(),
        batch.image_embeddings,
        [questions.questions[row] for row in rows],
        None if vlm_store is None else vlm_store.read_pairs(questions, rows),
    )


class SplitAnswers:
    """The answers to Q questions. One that is in no batch has the answer "" and probability 0.

    Args:
        scorer: The model's blend and calibration.
        questions: The questions, whose choices restrict their answers.
        allowed_answers: The options of each question that has no choices.
        vlm_store: The VLM's outputs for `questions`, if the blend has a VLM.

    Attributes:
        texts: [Q] answers.
        probabilities: [Q] their probabilities, calibrated if the model is.
        is_overruled: [Q] true where the most probable answer is not among the options.
    """

    def __init__(
        self,
        scorer: AnswerScorer,
        questions: Questions,
        allowed_answers: Sequence[str] = (),
        vlm_store: PairOutputStore | None = None,
    ) -> None:
        self._scorer = scorer
        self._questions = questions
        self._allowed_answers = allowed_answers
        self._vlm_store = vlm_store
        question_count = len(questions.questions)
        self.texts = [""] * question_count
        self.probabilities = np.zeros(question_count, np.float32)
        self.is_overruled = np.zeros(question_count, bool)

    def add_batch(self, batch: BatchScores) -> None:
        """Record the answers to the questions of `batch`."""
        require_finite(batch.top.probabilities)
        indices = batch.question_indices.tolist()
        has_options = self._questions.choices is not None or bool(self._allowed_answers)
        if not (self._scorer.blend or has_options):  # the full softmax stays on the device
            self._record_top(indices, batch.top, [""] * len(indices))
            return
        distribution = compute_batch_distribution(
            self._scorer, batch, self._questions, self._vlm_store
        )
        top = TopClasses.from_probabilities(distribution.probabilities)
        self._record_top(indices, top, distribution.free_texts)
        if has_options:
            self._apply_options(indices, top, distribution)

    def _record_top(self, indices: list[int], top: TopClasses, free_texts: Sequence[str]) -> None:
        rows = zip(indices, top.classes.tolist(), free_texts, strict=True)
        for index, top_class, free_text in rows:
            self.texts[index] = self._scorer.ranker.get_text(top_class, free_text)
        self.probabilities[indices] = self._scorer.calibrate_top(top)

    def _apply_options(
        self, indices: list[int], top: TopClasses, distribution: AnswerDistribution
    ) -> None:
        probabilities = self._scorer.calibrate(distribution.probabilities)
        for row, index in enumerate(indices):
            if options := self._questions.get_choices(index) or self._allowed_answers:
                ranked = self._scorer.ranker.rank_options(
                    options, probabilities[row], distribution.free_texts[row]
                )
                self.texts[index] = ranked.texts[0]
                self.probabilities[index] = ranked.probabilities[0]
                self.is_overruled[index] = ranked.classes[0] != top.classes[row]
