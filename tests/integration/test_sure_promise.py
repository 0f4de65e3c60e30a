"""`sure` holds on data sets that invite confident errors."""

from pathlib import Path

import numpy as np
import pandas as pd

import vqaflow
from benchmarks.selective_risk import Task, simulate_run
from tests.support.edge_case_datasets import write_case
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from vqaflow.pipeline.inference.uncertainty import abstention

FLAGS = WEIGHTLESS_FLAGS | {
    "dataset": "custom",
    "model": "butd",
    "regions": None,
    "question_encoder": "lstm",
    "width": 32,
    "epochs": 8,
    "learning_rate": 0.005,
    "batch_size": 16,
    "warmup_steps": 5,
    "dropout": 0,
    "average_weights": False,
}
UNTRAINED_QUESTIONS = [
    "Is the left disc blue?",
    "Is the right disc red?",
    "Is the left disc not red?",
    "What is the capital of France?",
    "what is the",
    "Is this a",
    "Is the left disc",
]


def train_on_case(name, **flags):
    """Return a model of the edge case `name`, and the case's table with absolute image paths."""
    directory = write_case(name)
    run_stage("TrainModel", data_dir=directory, **FLAGS | flags)
    [path] = Path("work/models").glob("*.h5")
    table = pd.read_csv(directory / "labels.csv")
    table["image"] = [str(directory / image) for image in table.image]
    return vqaflow.load(path, detector=FLAGS["detector"]), table


def test_model_is_sure_only_of_trained_templates_despite_rare_questions():
    # The case is `question-templates` with twelve more rows.
    model, table = train_on_case("rare-questions", learning_rate=0.02, batch_size=32, epochs=15)
    assert model.predict(table[:260]).sure.mean() > 0.9
    rows = [(image, question) for image in table.image[:12:2] for question in UNTRAINED_QUESTIONS]
    frame = model.predict(pd.DataFrame(rows, columns=["image", "question"]))
    assert not frame.sure.any()
    assert not frame.probability.any()


def test_model_is_not_sure_of_untrained_pair_of_image_and_question():
    model, table = train_on_case("question-leaks-answer", model="mlin")
    assert model.predict(table).sure.mean() > 0.9
    blue_images = table.image[table.answer == "blue"]
    frame = model.predict(pd.DataFrame({"image": blue_images, "question": "Is the disc red?"}))
    assert not frame.sure.any()
    reply = model.ask(blue_images.iloc[0], "Is the disc red?")
    assert reply.doubts == [abstention.PAIR_OUT_OF_DISTRIBUTION]


def test_model_of_noisy_labels_is_never_sure():
    model, table = train_on_case("noisy-labels")
    frame = model.predict(table)
    assert frame.correct.mean() > 0.6
    assert not frame.sure.any()


def test_simulated_runs_keep_promise(tmp_path_factory):
    results = []
    for seed in (25, 26, 29):  # small tasks, with 0%, 7% and 15% label noise
        task = Task.sample(np.random.default_rng(seed))
        results.append(simulate_run(task, seed, tmp_path_factory.mktemp("run")))
    assert all(result.keeps_promise for result in results)
    assert any(result.sure > 0.5 for result in results)
