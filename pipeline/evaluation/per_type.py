"""TDIUC's mean-per-type metrics, which weight all question types equally."""

from collections.abc import Collection
from statistics import harmonic_mean, mean

import numpy as np

from vqaflow.pipeline.data.records import Annotations

EPSILON = 1e-10  # Keeps the harmonic mean defined when a type scores zero.
OUT_OF_KEY_CODE = -1


def encode_reference_answers(
    annotations: Annotations, answer_key: Collection[str] | None
) -> np.ndarray:
    """Return [Q] reference answer codes, with `OUT_OF_KEY_CODE` for those not in `answer_key`."""
    codes = annotations.answers[:, 0]
    if answer_key is None:
        return codes
    key_answers = set(answer_key)
    is_in_key = np.array([text in key_answers for text in annotations.texts])
    return np.where(is_in_key[codes], codes, OUT_OF_KEY_CODE)


def compute_means_per_type(
    type_codes: np.ndarray, answer_codes: np.ndarray, accuracy: np.ndarray
) -> dict[str, float]:
    """Return the arithmetic and harmonic means of the question types' accuracies, in percent.

    The normalized variants weight the distinct reference answers equally within each type.

    Args:
        type_codes: [Q] question type codes.
        answer_codes: [Q] reference answer codes.
        accuracy: [Q] accuracies in [0, 1].
    """
    type_scores = []
    normalized_scores = []
    for type_code in np.unique(type_codes):
        has_type = type_codes == type_code
        type_accuracy = accuracy[has_type]
        _, answer_indices = np.unique(answer_codes[has_type], return_inverse=True)
        answer_accuracy = np.bincount(answer_indices, type_accuracy) / np.bincount(answer_indices)
        type_scores.append(100 * float(type_accuracy.mean()) + EPSILON)
        normalized_scores.append(100 * float(answer_accuracy.mean()) + EPSILON)
    return {
        "arithmetic": round(mean(type_scores), 2),
        "harmonic": round(harmonic_mean(type_scores), 2),
        "normalised_arithmetic": round(mean(normalized_scores), 2),
        "normalised_harmonic": round(harmonic_mean(normalized_scores), 2),
    }
