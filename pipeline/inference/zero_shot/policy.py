"""Calibrates a VLM's answers, and decides which of them are `sure`."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.inference.uncertainty.abstention import AbstentionPolicy
from vqaflow.pipeline.inference.uncertainty.calibration import encode_answer_types
from vqaflow.pipeline.inference.zero_shot.candidates import Candidates, iter_stored_candidates

# These sentences are stored as JSON keys in predictions files.
NOT_CALIBRATED = "No labeled rows have calibrated this zero-shot model."
FORMAT_NOT_CALIBRATED = "This zero-shot model was not calibrated with this type of answer options."


class Assessment(NamedTuple):
    """How far the N candidate answers to one question can be relied on."""

    probabilities: np.ndarray  # [N], calibrated if possible; 0 if `is_out_of_distribution`
    doubts: list[str]
    is_out_of_distribution: bool = False


class ZeroShotPolicy:
    """Applies the estimator of a question's format. Without one, the answer is not `sure`."""

    def __init__(self, model: ZeroShotModel, sure_above: float) -> None:
        self._model = model
        self._sure_above = sure_above
        self._policies = {name: AbstentionPolicy(item) for name, item in model.estimators.items()}

    def evaluate_answers(
        self, questions: Sequence[str], candidates: Sequence[Candidates], embeddings: np.ndarray
    ) -> list[Assessment]:
        """Evaluate the answers to B questions, given the [B, C] embeddings of their images."""
        reason = FORMAT_NOT_CALIBRATED if self._policies else NOT_CALIBRATED
        assessments = [Assessment(item.probabilities, [reason]) for item in candidates]
        for name in self._policies:
            rows = [row for row, item in enumerate(candidates) if item.question_format == name]
            if rows:
                results = self._evaluate_format(
                    name,
                    [questions[row] for row in rows],
                    [candidates[row] for row in rows],
                    embeddings[rows],
                )
                for row, result in zip(rows, results, strict=True):
                    assessments[row] = result
        return assessments

    def predict_split(self, questions: Questions, outputs_path: Path) -> Predictions:
        """Answer `questions` from their VLM outputs file. A skipped image gives the answer ""."""
        question_count = len(questions.questions)
        answers = [""] * question_count
        probabilities = np.zeros(question_count, np.float32)
        is_skipped, is_sure = np.ones(question_count, bool), np.zeros(question_count, bool)
        reason_counts: Counter[str] = Counter()
        for batch in iter_stored_candidates(outputs_path, questions, self._model.answer_list):
            indices = batch.indices.tolist()
            texts = [questions.questions[index] for index in indices]
            assessments = self.evaluate_answers(texts, batch.candidates, batch.image_embeddings)
            is_skipped[indices] = False
            for index, item, assessment in zip(indices, batch.candidates, assessments, strict=True):
                answers[index] = item.texts[0]
                probabilities[index] = assessment.probabilities[0]
                is_sure[index] = not assessment.doubts
                reason_counts.update(assessment.doubts)
        return Predictions(
            questions.question_ids,
            answers,
            probabilities,
            skipped=is_skipped,
            sure=is_sure,
            doubts=json.dumps(reason_counts),
        )

    def _evaluate_format(
        self,
        question_format: str,
        questions: Sequence[str],
        candidates: Sequence[Candidates],
        embeddings: np.ndarray,
    ) -> list[Assessment]:
        estimator, policy = self._model.estimators[question_format], self._policies[question_format]
        calibrated = []
        for texts, probabilities, _ in candidates:
            calibration = estimator.calibration._replace(answer_types=encode_answer_types(texts))
            calibrated.append(calibration.calibrate(probabilities[None])[0])
        assert estimator.novelty_detector
        novelty = estimator.novelty_detector.check_questions(questions)
        reasons, is_out_of_distribution = policy.find_abstentions(
            np.array([probabilities[0] for probabilities in calibrated]),
            self._sure_above,
            novelty,
            policy.check_images(embeddings, False),
            policy.check_pairs(novelty.keys, embeddings),
        )
        return [
            Assessment(
                np.where(is_novel, 0, calibrated[row]),
                [reason for reason, mask in reasons.items() if mask[row]],
                is_novel,
            )
            for row, is_novel in enumerate(is_out_of_distribution.tolist())
        ]
