"""Labels unlabeled rows with a teacher's soft answers.

Soft answers reveal the labels that the teacher was trained on, so a student could recall a label
without having seen it. Each of the student's holdouts therefore has a teacher that is fitted
without it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.answers.classes import SoftTargets
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.replay_rows import ReplayPairs, append_replayed_rows
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.inference.answer_scoring import AnswerScorer
from vqaflow.pipeline.inference.backends.base import BatchScores
from vqaflow.pipeline.inference.split_answers import PairOutputStore, compute_batch_distribution
from vqaflow.pipeline.training.blending import BlendTrainer
from vqaflow.pipeline.training.question_split import split_questions

TARGET_CLASS_COUNT = 8
TEMPERATURE = 0.5  # below 1, because a blend's floor gives the wrong classes much of the mass


class Teachers:
    """The teacher of the final student, and one for each holdout of the student's training.

    Args:
        scorer: The trained model's blend, which is the first teacher with that model's network.
        trainer: The model's training set. The other teachers are regressions on parts of it.
        vlm_outputs: The outputs for `trainer.select_rows()`, if the model has a VLM.
    """

    def __init__(
        self, scorer: AnswerScorer, trainer: BlendTrainer, vlm_outputs: VlmOutputs | None
    ) -> None:
        self.data = data = trainer.data
        assert data.groups is not None
        no_rows = np.zeros(len(data.questions), bool)
        split = split_questions(
            data.groups, trainer.is_usable, no_rows, no_rows, trainer.settings.training
        )
        holdouts = [split.validation, *split.calibration] if split.calibration else []
        self._withheld_masks = np.ones((len(holdouts), len(data.questions)), bool)
        self._scorers = [scorer]
        self._class_masks = [np.ones(len(data.answers), bool)]
        rows = trainer.select_rows()
        for is_withheld, holdout in zip(self._withheld_masks, holdouts, strict=True):
            is_withheld[holdout.training] = False
            is_kept = ~is_withheld[rows]
            outputs = None if vlm_outputs is None else vlm_outputs.select_rows(is_kept)
            blend = trainer.fit_regression(rows[is_kept], outputs)
            self._scorers.append(scorer._replace(blend=blend))
            self._class_masks.append(blend.prior.counts > 0)

    def append_rows(
        self,
        questions: Questions,
        batches: Iterable[BatchScores],
        vlm_store: PairOutputStore | None,
    ) -> TrainingSet:
        """Return the training set, then `questions` as replayed rows, which never calibrate.

        Args:
            questions: The R unlabeled rows. One that is in no batch gets no label.
            batches: The network's scores for them.
            vlm_store: Their VLM outputs, if the model has a VLM.
        """
        data, row_count = self.data, len(questions.questions)
        shape = len(self._scorers), row_count, min(TARGET_CLASS_COUNT, len(data.answers))
        classes, scores = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        with make_progress_bar("Labeling", "question", total=row_count) as bar:
            for batch in batches:
                rows = batch.question_indices
                for index, scorer in enumerate(self._scorers):
                    probabilities = compute_batch_distribution(
                        scorer, batch, questions, vlm_store
                    ).probabilities
                    probabilities = probabilities[:, : len(data.answers)] * self._class_masks[index]
                    classes[index, rows], scores[index, rows] = _make_sharp_targets(
                        probabilities, shape[2]
                    )
                bar.update(len(rows))
        log.info("The teacher labeled %d rows", scores[0].any(1).sum())

        assert data.groups is not None
        pairs = ReplayPairs(np.zeros(row_count, int), questions.questions)
        return replace(
            append_replayed_rows(data, pairs, SoftTargets(classes[0], scores[0])),
            image_names=data.image_names + questions.image_names,
            groups=np.concatenate([data.groups, questions.group_keys]),
            withheld_masks=self._withheld_masks,
            withheld_classes=classes[1:],
            withheld_scores=scores[1:],
        )


def _make_sharp_targets(probabilities: np.ndarray, class_count: int) -> SoftTargets:
    """Return the `class_count` best classes of [B, A] `probabilities`, at `TEMPERATURE`."""
    classes = np.argsort(-probabilities, stable=True)[:, :class_count]
    scores = np.take_along_axis(probabilities, classes, 1) ** (1 / TEMPERATURE)
    return SoftTargets(classes, scores / scores.sum(1, keepdims=True))
