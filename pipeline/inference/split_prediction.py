"""Answers all questions of a split in batches, with their abstentions and controls."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.inference.backends.base import BatchScores, OpenSplit
from vqaflow.pipeline.inference.controls import Control, make_controls
from vqaflow.pipeline.inference.split_answers import SplitAnswers
from vqaflow.pipeline.inference.uncertainty.abstention import NOT_AMONG_CHOICES, AbstentionPolicy


@dataclass(frozen=True)
class SplitPredictor:
    """One model with the files of one split."""

    open_split: Callable[[Questions, TokenizedQuestions], AbstractContextManager[OpenSplit]]
    make_answers: Callable[[Questions], SplitAnswers]
    policy: AbstentionPolicy
    sure_above: float

    def predict(
        self, questions: Questions, tokens: TokenizedQuestions, *, control: bool
    ) -> Predictions:
        """Answer `questions`. With `control`, also with shuffled images and shuffled questions."""
        novelty = self.policy.check_questions(questions.questions, tokens)
        shuffled_answers = shuffled_question_answers = question_control = None
        with self.open_split(questions, tokens) as split:
            answers, image_mask, pair_mask = self._score_split(split, questions, novelty.keys)
            if control:
                image_control, question_control = make_controls(
                    questions, split.image_indices, split.is_usable
                )
                shuffled_answers = self._predict_control(split, image_control, "Shuffled images")
        if question_control:
            control_tokens = tokens.select_rows(question_control.text_rows)
            with self.open_split(question_control.questions, control_tokens) as split:
                shuffled_question_answers = self._predict_control(
                    split, question_control, "Shuffled questions"
                )
        reasons, is_out_of_distribution = self.policy.find_abstentions(
            answers.probabilities, self.sure_above, novelty, image_mask, pair_mask
        )
        reasons[NOT_AMONG_CHOICES] = answers.is_overruled
        counts = {reason: int(mask[split.is_usable].sum()) for reason, mask in reasons.items()}
        return Predictions(
            questions.question_ids,
            answers.texts,
            np.where(is_out_of_distribution, 0, answers.probabilities),
            shuffled_answers=shuffled_answers,
            shuffled_question_answers=shuffled_question_answers,
            skipped=~split.is_usable,
            sure=split.is_usable & ~np.any(list(reasons.values()), axis=0),
            doubts=json.dumps({reason: count for reason, count in counts.items() if count}),
        )

    def _score_split(
        self, split: OpenSplit, questions: Questions, question_keys: np.ndarray
    ) -> tuple[SplitAnswers, np.ndarray, np.ndarray]:
        """Return the answers, and [Q] masks of the in-distribution images and pairs."""
        answers = self.make_answers(questions)
        # By row of the features file: an image is tested once, however many questions it has.
        is_tested = np.zeros(split.image_indices.max() + 1, bool)
        in_distribution = np.zeros_like(is_tested)
        pair_mask = np.ones(len(question_keys), bool)
        for batch in _iter_batches(split, split.image_indices, "Predicting"):
            answers.add_batch(batch)
            indices = batch.question_indices
            images, first_rows = np.unique(split.image_indices[indices], return_index=True)
            is_new = ~is_tested[images]
            new_rows = first_rows[is_new]
            in_distribution[images[is_new]] = self.policy.check_images(
                batch.image_embeddings[new_rows], split.is_blank[indices[new_rows]]
            )
            is_tested[images] = True
            pair_mask[indices] = self.policy.check_pairs(
                question_keys[indices], batch.image_embeddings
            )
        return answers, in_distribution[split.image_indices], pair_mask

    def _predict_control(self, split: OpenSplit, control: Control, name: str) -> list[str]:
        """Return the [Q] answers to `control`, whose texts `split` has. `name` labels the bar."""
        answers = self.make_answers(control.questions)
        for batch in _iter_batches(split, control.image_indices, name):
            answers.add_batch(batch)
        return answers.texts


def _iter_batches(split: OpenSplit, image_indices: np.ndarray, name: str) -> Iterator[BatchScores]:
    """Score the usable questions with the images at `image_indices`, under a progress bar."""
    with make_progress_bar(name, "question", total=int(split.is_usable.sum())) as bar:
        for batch in split.score_batches(image_indices):
            yield batch
            bar.update(len(batch.question_indices))
