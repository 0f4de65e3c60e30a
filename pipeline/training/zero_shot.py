"""Calibrates a VLM's zero-shot answers on labeled rows. No weight is trained."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vqaflow.pipeline.data.answers.rules import get_applicable_rules
from vqaflow.pipeline.data.records import Annotations, Questions, find_indices
from vqaflow.pipeline.evaluation.accuracy import compute_accuracies
from vqaflow.pipeline.inference.pair_fitting import QuestionImagePairs, fit_pair_detector
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.inference.uncertainty.calibration import encode_answer_types
from vqaflow.pipeline.inference.uncertainty.ood import QuestionOodDetector
from vqaflow.pipeline.inference.uncertainty.question_novelty import QuestionNoveltyDetector
from vqaflow.pipeline.inference.uncertainty_fitting import (
    compute_calibration_features,
    fit_image_detector,
)
from vqaflow.pipeline.inference.zero_shot.candidates import Candidates, iter_stored_candidates
from vqaflow.pipeline.training.uncertainty import HeldOutPredictions, calibrate_predictions

MIN_CALIBRATION_GROUPS = 10  # for each question format
# The estimator needs this part only if it has no novelty detector.
UNUSED_QUESTION_DETECTOR = QuestionOodDetector(np.zeros(0, int), np.zeros(0, int), np.ones(2))


def fit_zero_shot_estimators(
    questions: Questions,
    annotations: Annotations,
    sample: Questions,
    outputs_path: Path,
    answer_list: Sequence[str],
) -> dict[str, UncertaintyEstimator]:
    """Return an estimator for each question format that enough groups of `sample` have.

    Args:
        questions: The labeled questions, which define the distribution.
        annotations: Their answers, in the same order.
        sample: Those of `questions` that the VLM has answered.
        outputs_path: The VLM outputs file of `sample`.
        answer_list: The options that the file ranks for an open question.
    """
    batches = list(iter_stored_candidates(outputs_path, sample, answer_list))
    if not batches:
        return {}
    candidates = [item for batch in batches for item in batch.candidates]
    question_ids = sample.question_ids[np.concatenate([batch.indices for batch in batches])]
    indices = find_indices(question_ids, questions.question_ids)
    all_groups = np.unique(questions.group_keys, return_inverse=True)[1]
    groups = all_groups[indices]
    formats = np.array([item.question_format for item in candidates])
    masks = {
        name: formats == name
        for name in np.unique(formats).tolist()
        if len(np.unique(groups[formats == name])) >= MIN_CALIBRATION_GROUPS
    }
    if not masks:
        return {}

    novelty_detector, novelty = QuestionNoveltyDetector.fit(questions.questions, all_groups)
    novelty = novelty.select_rows(indices)
    _, first_rows, image_indices = np.unique(
        questions.image_keys[indices], return_index=True, return_inverse=True
    )
    embeddings = np.concatenate([batch.image_embeddings for batch in batches])[first_rows]
    image_detector = fit_image_detector(torch.from_numpy(embeddings), groups[first_rows])
    pair_detector = fit_pair_detector(
        torch.from_numpy(image_detector.standardize(embeddings)),
        groups[first_rows],
        QuestionImagePairs(novelty.keys, image_indices, annotations.majority[indices]),
    )

    scores = compute_accuracies(
        annotations.select_questions(question_ids, "The training split"),
        [item.texts[0] for item in candidates],
        get_applicable_rules(annotations)[0],
    )
    features = np.concatenate(list(map(_compute_features, candidates)))
    estimators = {}
    for name, mask in masks.items():
        calibration, record = calibrate_predictions(
            HeldOutPredictions(indices[mask], features[mask], scores[mask], scores[mask]),
            groups[mask],
            novelty.select_rows(mask),
            np.zeros((0, 2), np.float32),  # the types are those of each question's own answers
        )
        estimators[name] = UncertaintyEstimator(
            calibration,
            image_detector,
            UNUSED_QUESTION_DETECTOR,
            novelty_detector,
            pair_detector,
            record,
        )
    return estimators


def _compute_features(candidates: Candidates) -> np.ndarray:
    """Return the [1, 5] calibration features of one question's top answer."""
    probabilities = torch.from_numpy(candidates.probabilities[None])
    return compute_calibration_features(
        probabilities, encode_answer_types(candidates.texts)
    ).numpy()
