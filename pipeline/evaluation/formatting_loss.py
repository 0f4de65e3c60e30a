"""Measures the points that predictions lose only because of their case or punctuation."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import Metrics, compute_accuracies, to_percent

MAX_EXAMPLE_CHARACTERS = 60
# Before a digit, these change a number's value: -5, 1.5, 1/2 and 3:30.
NUMERIC_MARKS = "-.,/:"
SIGNIFICANT_MARKS = "%#"


def measure_formatting_loss(
    annotations: Annotations, answers: Sequence[str], accuracy: np.ndarray, rule: str
) -> Metrics | None:
    """Return the "formatting" metrics, or None if ignoring case and punctuation changes nothing.

    Args:
        annotations: The reference answers to Q questions.
        answers: [Q] predictions.
        accuracy: [Q] their scores under `rule`.
        rule: The name of a scoring rule.
    """
    simplified = {text: strip_formatting(text) for text in {*annotations.texts, *answers}}
    lenient_accuracy = compute_accuracies(
        replace(annotations, texts=[simplified[text] for text in annotations.texts]),
        [simplified[answer] for answer in answers],
        rule,
    )
    # Merging the annotators' spellings may raise a score that no prediction's format lowered.
    is_gain = (lenient_accuracy > accuracy) & (accuracy == 0)
    rows = [
        row
        for row in np.flatnonzero(is_gain).tolist()
        if answers[row] not in _list_references(annotations, row)
    ]
    if not rows:
        return None
    prediction = answers[rows[0]]
    references = _list_references(annotations, rows[0])
    reference = max(references, key=lambda text: simplified[text] == simplified[prediction])
    return {
        "overall": to_percent((accuracy.sum() + lenient_accuracy[rows].sum()) / len(accuracy)),
        "questions": len(rows),
        "prediction": prediction[:MAX_EXAMPLE_CHARACTERS],
        "answer": reference[:MAX_EXAMPLE_CHARACTERS],
    }


def strip_formatting(text: str) -> str:
    """Fold case and replace punctuation with spaces, except where it is part of a number or grade.

    A text that consists of punctuation keeps it.
    """
    characters = []
    for character, following in zip(text, f"{text[1:]} ", strict=False):
        is_numeric = character in NUMERIC_MARKS and following.isdigit()
        is_sign = character == "-" and following.isspace()  # as in the blood type B-
        is_kept = is_numeric or is_sign or character in SIGNIFICANT_MARKS
        is_removed = unicodedata.category(character).startswith("P") and not is_kept
        characters.append(" " if is_removed else character)
    return fold_case("".join(characters)) or text


def _list_references(annotations: Annotations, row: int) -> list[str]:
    return [annotations.texts[code] for code in annotations.answers[row].tolist() if code >= 0]
