"""Per-question accuracy under a scoring rule, and its means by question and answer type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vqaflow.pipeline.data.answers.rules import RULES, Normalizer
from vqaflow.pipeline.data.records import Annotations

Metrics = dict[str, Any]


def compute_accuracies(
    annotations: Annotations, predictions: Sequence[str], rule: str
) -> np.ndarray:
    """Return [Q] accuracies in [0, 1] for predictions in the same order as `annotations`."""
    code_by_text: dict[str, int] = {}

    def encode_texts(texts: Sequence[str], normalize: Normalizer) -> np.ndarray:
        """Return integer codes that are equal where the normalized texts are equal."""
        codes = {
            text: code_by_text.setdefault(normalize(text), len(code_by_text)) for text in set(texts)
        }
        return np.fromiter(map(codes.get, texts), np.int32, len(texts))

    def match_answers(normalizers: tuple[Normalizer, Normalizer]) -> tuple[np.ndarray, np.ndarray]:
        """Return the [Q, annotators] reference codes, and where they equal the prediction's."""
        normalize_reference, normalize_prediction = normalizers
        references = encode_texts(annotations.texts, normalize_reference)[annotations.answers]
        return references, references == encode_texts(predictions, normalize_prediction)[:, None]

    is_present = annotations.answers >= 0
    references, unanimous_matches = match_answers(RULES[rule].when_unanimous)
    _, other_matches = match_answers(RULES[rule].otherwise)
    is_unanimous = ((references == references[:, :1]) | ~is_present).all(1, keepdims=True)
    matches = np.where(is_unanimous, unanimous_matches, other_matches)
    matches |= RULES[rule].match_numbers(annotations, predictions)
    return RULES[rule].compute_scores(matches & is_present, is_present)


def summarize_accuracy(annotations: Annotations, accuracy: np.ndarray) -> Metrics:
    """Return the mean of [Q] accuracies in percent: overall, and for each annotated type."""
    single_group = np.zeros(len(accuracy), int)
    metrics: Metrics = {"overall": _average_by_group(accuracy, single_group)[0]}
    groupings = {
        "per_answer_type": annotations.answer_types,
        "per_question_type": annotations.question_types,
        "per_semantic_type": annotations.semantic_types,
    }
    for key, type_codes in groupings.items():
        if type_codes is not None:
            means = _average_by_group(accuracy, type_codes)
            means_by_name = {annotations.texts[code]: mean for code, mean in means.items()}
            metrics[key] = dict(sorted(means_by_name.items()))
    return metrics


def to_percent(fraction: float) -> float:
    """Return `fraction` as a percentage with two decimals, the format of stored metrics."""
    return round(100 * float(fraction), 2)


def _average_by_group(accuracy: np.ndarray, groups: np.ndarray) -> dict[int, float]:
    """Return the mean accuracy in percent for each group code that occurs in `groups`."""
    sums = np.bincount(groups, accuracy)
    counts = np.bincount(groups)
    return {
        group: round(float(100 * sums[group] / counts[group]), 2)
        for group in np.flatnonzero(counts).tolist()
    }
