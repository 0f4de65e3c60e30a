"""Precision, recall and F1 of each answer class, and their macro means."""

from collections.abc import Sequence

import numpy as np

from vqaflow.pipeline.data.answers.rules import RULES
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import Metrics, to_percent

MAX_LISTED_CLASSES = 100
NO_CLASS = -1


def measure_classes(
    annotations: Annotations,
    answers: Sequence[str],
    accuracy: np.ndarray,
    rule: str,
    skipped: np.ndarray | None = None,
) -> Metrics:
    """Return the macro means over all classes, and the figures of those with the most support.

    A question's class is its majority answer. A prediction with a full score counts as that class,
    even if it is another accepted answer. A class that is never predicted has a precision of 0.

    Args:
        annotations: The reference answers to Q questions.
        answers: [Q] predicted answers.
        accuracy: [Q] their accuracies in [0, 1] under `rule`.
        rule: The scoring rule, which determines the spellings that form one class.
        skipped: [Q] true where the image could not be read, so that there is no prediction.
    """
    names, labels, predictions = _encode_classes(annotations, answers, rule)
    predictions = np.where(accuracy == 1, labels, predictions)
    if skipped is not None:
        predictions[skipped] = NO_CLASS
    support = np.bincount(labels)
    predicted_counts = np.bincount(predictions[predictions != NO_CLASS], minlength=len(names))
    true_positives = np.bincount(labels[labels == predictions], minlength=len(names))
    figures = {
        "precision": true_positives / predicted_counts.clip(min=1),
        "recall": true_positives / support,
        "f1": 2 * true_positives / (support + predicted_counts),
    }
    classes = {}
    for index in np.argsort(-support, stable=True)[:MAX_LISTED_CLASSES].tolist():
        percentages = {key: to_percent(values[index]) for key, values in figures.items()}
        classes[names[index]] = percentages | {"support": int(support[index])}
    return {
        "class_count": len(names),
        "macro": {key: to_percent(values.mean()) for key, values in figures.items()},
        "classes": classes,
    }


def _encode_classes(
    annotations: Annotations, answers: Sequence[str], rule: str
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the class names, and the [Q] class indices of the labels and of the predictions.

    A class is named by its most frequent spelling. A prediction that is no label is `NO_CLASS`.
    """
    normalize = RULES[rule].class_normalizer
    codes, counts = np.unique(annotations.majority, return_counts=True)
    index_by_class: dict[str, int] = {}
    names: list[str] = []
    index_by_code = np.zeros(len(annotations.texts), int)
    for code in codes[np.argsort(-counts, stable=True)].tolist():
        text = annotations.texts[code]
        index_by_code[code] = index_by_class.setdefault(normalize(text), len(index_by_class))
        if len(names) < len(index_by_class):
            names.append(text)
    index_by_answer = {text: index_by_class.get(normalize(text), NO_CLASS) for text in set(answers)}
    predictions = np.fromiter(map(index_by_answer.get, answers), int, len(answers))
    return names, index_by_code[annotations.majority], predictions
