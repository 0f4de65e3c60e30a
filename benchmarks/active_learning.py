"""Compares the labeling order with a random one, with true labels standing in for the user.

A third of the groups is held out for scoring. Each order then reveals all labels of ten images at a
time. The learner is ridge regression with `PairKernel`, without a network or a VLM.
"""

import argparse
import re
from collections.abc import Sequence

import numpy as np
from tabulate import tabulate

from benchmarks.labeled_data import add_data_arguments, load_data
from vqaflow.pipeline.inference.blending.kernel import PairKernel, Pairs
from vqaflow.pipeline.inference.uncertainty.conformal import assign_folds
from vqaflow.pipeline.report.label_check import LabeledData
from vqaflow.pipeline.selection.ordering import select_images
from vqaflow.pipeline.selection.rows import LabeledRows

BATCH_SIZE = 10
RIDGE = 0.3
MAX_SCORED_ROWS = 1500
ORDERS = ("random", "ours")
POSITIVE_ANSWER = "yes"


def derive_word_task(data: LabeledData, words: Sequence[str], target: str | None) -> LabeledData:
    """Return one question per image, answered by the words that its questions and answers use.

    With `words`, only the images that mention exactly one of them are kept, and it is the answer.
    With `target`, the answer is whether the image mentions that word.
    """
    mentions: dict[int, set[str]] = {}
    first_rows: dict[int, int] = {}
    for row, (image, question, answer) in enumerate(zip(*data.rows, strict=True)):
        first_rows.setdefault(image, row)
        row_words = re.findall("[a-z]+", f"{question} {answer}".lower())
        mentions.setdefault(image, set()).update(
            row_words, (w.removesuffix("s") for w in row_words)
        )
    answers = {}
    for image, image_words in mentions.items():
        matches = image_words.intersection(words)
        if words and len(matches) != 1:
            continue
        if target:
            answers[image] = POSITIVE_ANSWER if target in image_words else "no"
        else:
            answers[image] = matches.pop()
    rows = LabeledRows(np.array(list(answers)), ["?"] * len(answers), list(answers.values()))
    groups = data.groups[[first_rows[image] for image in answers]]
    return LabeledData(data.embeddings, rows, groups, [])


def split_rows(data: LabeledData, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the images that may be labeled, and the rows that are scored."""
    is_held_out = assign_folds(data.groups, 3, seed) == 0
    scored_rows = np.random.default_rng(seed).permutation(np.flatnonzero(is_held_out))
    return np.unique(data.rows.image_indices[~is_held_out]), scored_rows[:MAX_SCORED_ROWS]


def select_in_order(
    data: LabeledData, pool: np.ndarray, order: str, image_count: int, seed: int
) -> np.ndarray:
    """Return the first `image_count` images of `pool` in one of `ORDERS`."""
    if order == "random":
        return np.random.default_rng(seed).permutation(pool)[:image_count]
    labeled = np.zeros(0, int)
    for _ in range(image_count // BATCH_SIZE):
        rows = _select_rows(data.rows, np.flatnonzero(np.isin(data.rows.image_indices, labeled)))
        candidates = np.setdiff1d(pool, labeled)
        picks = select_images(data.embeddings, rows, candidates, BATCH_SIZE, seed)
        labeled = np.concatenate([labeled, picks])
    return labeled


def compute_curve(
    data: LabeledData, images: np.ndarray, scored_rows: np.ndarray, counts: Sequence[int]
) -> list[dict[str, float]]:
    """Return the learner's metrics after each of `counts` of the ordered `images` is labeled."""
    answers, classes = data.rows.encode_answers(np.arange(len(data.rows.answers)))
    scored_pairs = _make_pairs(data, scored_rows)
    curve = []
    for count in counts:
        rows = np.flatnonzero(np.isin(data.rows.image_indices, images[:count]))
        pairs = _make_pairs(data, rows)
        kernel = PairKernel(pairs)
        targets = (classes[rows, None] == np.arange(len(answers))).astype(np.float32)
        prior = targets.mean(0)
        gram = kernel.compute_similarities(pairs) + RIDGE * np.eye(len(rows), dtype=np.float32)
        coefficients = np.linalg.inv(gram) @ (targets - prior)
        scores = prior + kernel.compute_similarities(scored_pairs) @ coefficients
        curve.append(_compute_metrics(scores, classes[scored_rows], answers))
    return curve


def _make_pairs(data: LabeledData, indices: np.ndarray) -> Pairs:
    rows = _select_rows(data.rows, indices)
    return Pairs.from_questions(data.embeddings[rows.image_indices], rows.questions, None)


def _select_rows(rows: LabeledRows, indices: np.ndarray) -> LabeledRows:
    return LabeledRows(
        rows.image_indices[indices],
        [rows.questions[index] for index in indices],
        [rows.answers[index] for index in indices],
    )


def _compute_metrics(
    scores: np.ndarray, classes: np.ndarray, answers: list[str]
) -> dict[str, float]:
    """Return the accuracy of [Q, A] scores and, for a yes/no task, two metrics of "yes"."""
    is_correct = scores.argmax(1) == classes
    metrics = {"accuracy": is_correct.mean()}
    if len(answers) == 2 and POSITIVE_ANSWER in answers:
        positive = answers.index(POSITIVE_ANSWER)
        is_positive = classes == positive
        found_count = np.sum(is_correct & is_positive)
        metrics["F1"] = 2 * found_count / (2 * found_count + np.sum(~is_correct))
        ranks = 1 + np.flatnonzero(is_positive[np.argsort(-scores[:, positive], stable=True)])
        metrics["average precision"] = np.mean(np.arange(1, len(ranks) + 1) / ranks)
    return {name: 100 * value for name, value in metrics.items()}


def main() -> None:
    """Print each metric against the number of labeled images, as means over the seeds."""
    arguments = _parse_arguments()
    data = load_data(arguments)
    if arguments.words or arguments.target:
        data = derive_word_task(data, arguments.words, arguments.target)
    counts = range(BATCH_SIZE, arguments.images + 1, BATCH_SIZE)
    curves: dict[str, list[list[dict[str, float]]]] = {order: [] for order in ORDERS}
    for seed in arguments.seeds:
        pool, scored_rows = split_rows(data, seed)
        for order in ORDERS:
            images = select_in_order(data, pool, order, arguments.images, seed)
            curves[order].append(compute_curve(data, images, scored_rows, counts))

    print(f"{len(data.rows.answers):,} rows on {len(set(data.rows.image_indices)):,} images")
    if arguments.target:
        print(f"{np.mean(np.array(data.rows.answers) == POSITIVE_ANSWER):.1%} are positive")
    for metric in curves["ours"][0][0]:
        random, ours = (
            np.array([[point[metric] for point in curve] for curve in curves[order]])
            for order in ORDERS
        )
        _print_comparison(metric, np.array(counts), random, ours)


def _print_comparison(
    metric: str, counts: np.ndarray, random: np.ndarray, ours: np.ndarray
) -> None:
    """Print two [seeds, counts] curves, and the labels with which ours matches random's last."""
    gains = ours - random
    columns = {
        "images": counts,
        "random": random.mean(0),
        "ours": ours.mean(0),
        "gain": gains.mean(0),
        "standard error": gains.std(0, ddof=1) / np.sqrt(len(gains)),
    }
    table = tabulate(
        {name: values[1::2] for name, values in columns.items()}, "keys", floatfmt=".1f"
    )
    print(f"\n{metric}\n{table}")
    matching_counts = counts[ours.mean(0) >= random.mean(0)[-1]]
    needed = matching_counts[0] if len(matching_counts) else f"more than {counts[-1]}"
    print(f"Ours needs {needed} images for the random order's {metric} at {counts[-1]}.")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks active-learning", description=__doc__)
    add_data_arguments(parser)
    parser.add_argument("--images", type=int, default=200, help="the number of images to label")
    parser.add_argument(
        "--words", nargs="+", default=[], help="ask only which one of these an image's rows mention"
    )
    parser.add_argument("--target", metavar="WORD", help="ask only whether they mention this word")
    return parser.parse_args()
