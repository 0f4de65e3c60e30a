"""Checks the promise of `sure` on simulated data sets, with the real training and prediction code.

Each run draws a task, trains a tiny network, and answers new questions with the same label noise.
"""

import argparse
import json
import logging
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.text.training_set import tokenize_questions
from vqaflow.pipeline.features.writer import FeatureWriter, make_row_layout
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.settings.schema import DEFAULT_SURE_ABOVE
from vqaflow.pipeline.settings.validation import resolve_detector
from vqaflow.pipeline.training.train import train_model

MIN_ROWS, MAX_ROWS = 50, 5000
MAX_LABEL_NOISE = 0.3
MAX_COLOR_NOISE = 0.3
NEW_ROW_COUNT = 3000
BATCH_SIZE = 128
MAX_STEPS = 60  # of the first fit, rounded up to whole epochs
MAX_EPOCHS = 20
REQUIRED_FRACTION = 0.9  # of the runs must keep the promise
COLORS = np.array(["red", "green", "blue"])
QUESTIONS = ("What color is the top?", "Is the bottom red?")
FEATURE_WIDTH = 8
TRAINING_FLAGS = {
    "model": "butd",
    "width": 32,
    "word_width": 8,
    "dropout": 0,
    "learning_rate": 0.02,
    "average_weights": False,
    "warmup_steps": 5,
    "batch_size": BATCH_SIZE,
    "device": "cpu",
    "precision": "fp32",
}


class Task(NamedTuple):
    """A distribution of two-color images, with two questions about each."""

    row_count: int
    label_noise: float  # the probability that a label is wrong
    color_noise: float  # the standard deviation of a half's color channels, whose range is 1
    group_size: int  # near-duplicate images, which share their colors and their labels

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Task":
        """Draw the row count log-uniformly, and the other fields uniformly."""
        return cls(
            row_count=round(MIN_ROWS * (MAX_ROWS / MIN_ROWS) ** rng.random()),
            label_noise=rng.uniform(0, MAX_LABEL_NOISE),
            color_noise=rng.uniform(0, MAX_COLOR_NOISE),
            group_size=int(rng.choice([1, 1, 4])),
        )


class RunResult(NamedTuple):
    """Fractions of the new questions."""

    accuracy: float
    sure: float
    sure_accuracy: float | None  # None if no answer is sure

    @property
    def keeps_promise(self) -> bool:
        return self.sure_accuracy is None or self.sure_accuracy >= DEFAULT_SURE_ABOVE


def simulate_run(task: Task, seed: int, directory: Path) -> RunResult:
    """Train on one sample of `task` in the empty `directory`, and answer another sample."""
    rng = np.random.default_rng([seed, 1])
    training_path, new_path = directory / "train/features.h5", directory / "new/features.h5"
    questions, labels = _write_sample(task, rng, training_path)
    epochs = min(MAX_EPOCHS, math.ceil(MAX_STEPS / math.ceil(task.row_count / BATCH_SIZE)))
    [settings] = resolve_settings(TRAINING_FLAGS | {"seed": seed, "epochs": epochs})
    annotations = Annotations.from_texts(
        range(len(labels)), [[label] for label in labels], labels, labels, labels
    )
    data = tokenize_questions([(questions, annotations)], settings.text)
    model_path = directory / "model.h5"
    train_model(model_path, data, [training_path], settings, directory / "logs")

    new_task = task._replace(row_count=NEW_ROW_COUNT, group_size=1)
    questions, labels = _write_sample(new_task, rng, new_path)
    predictions = Predictor.load(model_path, settings.runtime).predict_split(questions, new_path)
    is_correct = np.array(predictions.answers) == np.array(labels)
    is_sure = predictions.is_sure
    sure_accuracy = float(is_correct[is_sure].mean()) if is_sure.any() else None
    return RunResult(float(is_correct.mean()), float(is_sure.mean()), sure_accuracy)


def _write_sample(task: Task, rng: np.random.Generator, path: Path) -> tuple[Questions, list[str]]:
    """Write the features of a sample of `task`, and return its questions and noisy labels."""
    groups = np.arange(task.row_count // len(QUESTIONS)) // task.group_size
    group_count = groups[-1] + 1
    colors = rng.integers(len(COLORS), size=(group_count, 2))  # of the top and bottom halves
    means = np.eye(3)[colors] + rng.normal(0, task.color_noise, (group_count, 2, 3))
    images = means[groups, :, None] + rng.normal(0, 0.1, (len(groups), 2, 16, 3))
    names = [f"{index}.png" for index in range(len(images))]
    _write_features(path, names, _encode_images(images))

    is_wrong = rng.random((2, group_count)) < task.label_noise
    top_colors = (colors[:, 0] + is_wrong[0] * rng.integers(1, 3, group_count)) % len(COLORS)
    is_red = (colors[:, 1] == 0) ^ is_wrong[1]
    labels = COLORS[top_colors[groups]].tolist() + np.where(is_red[groups], "yes", "no").tolist()
    texts = [question for question in QUESTIONS for _ in names]
    group_keys = np.tile(groups, 2).astype(np.uint64)
    return Questions(np.arange(len(texts)), texts, names * 2, groups=group_keys), labels


def _encode_images(images: np.ndarray) -> np.ndarray:
    """Map [N, 2, pixels, 3] halves to one region each: both halves' mean colors and deviations."""
    deviations = images.std(2).mean(2)
    return np.hstack([images.mean(2).reshape(len(images), -1), deviations])[:, None]


def _write_features(path: Path, names: list[str], features: np.ndarray) -> None:
    path.parent.mkdir()
    provenance = {
        "detector_settings": resolve_detector({}).model_dump_json(),
        "detector_weights": "none",
    }
    layout = make_row_layout(1, FEATURE_WIDTH, grids=False)
    rows = {
        index: {"counts": 1, "image_sizes": (8, 4), "image_hashes": index + 1, "features": values}
        for index, values in enumerate(features)
    }
    FeatureWriter.open_or_create(path, names, layout, provenance).write(rows)


def main() -> None:
    """Print one JSON line for each run and a summary. Exit with status 1 if too many runs fail."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks selective-risk", description=__doc__
    )
    parser.add_argument("--runs", type=int, default=100, help="default 100")
    parser.add_argument("--first-seed", type=int, default=0, help="default 0")
    arguments = parser.parse_args()
    log.setLevel(logging.WARNING)
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.runs):
        task = Task.sample(np.random.default_rng(seed))
        with tempfile.TemporaryDirectory() as directory:
            results.append(simulate_run(task, seed, Path(directory)))
        print(json.dumps({"seed": seed, **task._asdict(), **results[-1]._asdict()}), flush=True)
    kept_count = sum(result.keeps_promise for result in results)
    sure_count = sum(result.sure > 0 for result in results)
    print(f"{kept_count} of {len(results)} runs keep the promise; {sure_count} have sure answers.")
    if kept_count < REQUIRED_FRACTION * len(results):
        raise SystemExit(1)
