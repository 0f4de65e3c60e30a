"""A synthetic task of 80 questions about 40 images, which a model learns in seconds."""

from pathlib import Path

import numpy as np

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.text.training_set import tokenize_questions
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.model_file import load_attributes, load_curves
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.io.hdf5 import open_hdf5, write_fields, write_hdf5
from vqaflow.pipeline.settings.validation import resolve_detector
from vqaflow.pipeline.training.step import TrainStep
from vqaflow.pipeline.training.train import train_model

IMAGE_NAMES = [f"{index}.jpg" for index in range(40)]
COLORS = ["red", "green", "blue", "grey"]
QUESTIONS = Questions(np.arange(80), ["What colour?"] * 40 + ["Is it red?"] * 40, IMAGE_NAMES * 2)
ANSWERS = COLORS * 10 + ["yes", "no", "no", "no"] * 10

DEFAULT_FLAGS = {
    "width": 32,
    "word_width": 16,
    "batch_size": 8,
    "window": 15,
    "warmup_steps": 5,
    "held_out": 0,
    "average_weights": False,
    "rate_schedule": "cosine",
    "epochs": 2,
    "learning_rate": 0.005,
    "device": "cpu",
}
VALIDATION_FLAGS = {"held_out": 0.25, "average_weights": True, "rate_schedule": "1", "dropout": 0}
EAGER_FLAGS = {"precision": "fp32", "compile": False}


def write_features(path, rows=slice(None), weights="seeded"):
    """Write the features of the images in `rows`, with `weights` as the detector's weights ID.

    The first four channels encode the color, and the last is the image index divided by 64.
    """
    indices = np.arange(40)
    grids = np.random.default_rng(0).normal(0, 0.1, (40, 3, 2, 2, 8)).astype(np.float16)
    grids[indices, ..., indices % 4] += 1
    grids[..., -1] = indices.reshape(-1, 1, 1, 1) / 64
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 5, 5], [5, 5, 9, 9]])
    fields = {
        "grids": grids,
        "features": grids.mean((2, 3)),
        "counts": indices % 3 + 1,
        "image_hashes": np.arange(1, 41, dtype=np.uint64),
        "image_sizes": np.full((40, 2), 10),
        "boxes": np.tile(boxes, (40, 1, 1)),
        "names": IMAGE_NAMES,
    }
    with write_hdf5(Path(path)) as file:
        write_fields(file, {name: values[rows] for name, values in fields.items()})
        settings = resolve_detector({}).model_dump_json()
        file.attrs.update(detector_weights=weights, detector_settings=settings)
    return Path(path)


def prepare_training(glove=None, **flags):
    """Return the settings and the `TrainingSet` of the task."""
    [settings] = resolve_settings(DEFAULT_FLAGS | flags)
    answer_lists = [[answer] for answer in ANSWERS]
    annotations = Annotations.from_texts(range(80), answer_lists, ANSWERS, ANSWERS, ANSWERS)
    pretrained = settings.model.questions.pretrained
    data = tokenize_questions(
        [(QUESTIONS, annotations)], settings.text, pretrained=pretrained, glove=glove
    )
    return settings, data


def run_training(directory="run", **flags):
    """Write features.h5, train `directory`/model.h5, and return its predictor and the settings."""
    settings, data = prepare_training(**flags)
    Path(directory).mkdir(exist_ok=True)
    model_path = Path(directory, "model.h5")
    feature_paths = [write_features("features.h5")]
    train_model(model_path, data, feature_paths, settings, Path(directory, "logs"))
    return Predictor.load(model_path, settings.runtime), settings


def read_step_mode(directory="run"):
    return load_attributes(Path(directory, "model.h5"))["step_mode"]


def read_curves(directory="run"):
    return load_curves(Path(directory, "model.h5"))


def read_datasets(directory="run", group="/"):
    """Return the values of each dataset below `group` in the model file, by name."""
    with open_hdf5(Path(directory, "model.h5")) as file:
        names = []
        file[group].visit(names.append)
        items = {name: file[group][name] for name in names}
        return {
            name: np.array(item).tolist() for name, item in items.items() if hasattr(item, "shape")
        }


def assert_loss_decreases(losses):
    assert losses[-5:].mean() < 0.8 * losses[:5].mean()


def fail_at_step(monkeypatch, step, error_type, should_fail=lambda _: True):
    """Raise `error_type` at `step`, in every `StepMode` for which `should_fail` is true."""
    original_train_step = TrainStep.train_step

    def train_step(trainer, batch):
        if trainer.step == step and should_fail(trainer.mode):
            raise error_type("injected failure")
        original_train_step(trainer, batch)

    monkeypatch.setattr(TrainStep, "train_step", train_step)
