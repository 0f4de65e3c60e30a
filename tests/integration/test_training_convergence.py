"""Training learns the synthetic task, stops early, and resumes exactly after an interruption."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.fork_server import patch_distributed_launch
from tests.support.hardware import needs_gpu
from tests.support.training import (
    ANSWERS,
    QUESTIONS,
    VALIDATION_FLAGS,
    read_curves,
    read_datasets,
    run_training,
)
from vqaflow.pipeline.data.loading.windows import shuffle_images
from vqaflow.pipeline.inference.model_file import load_attributes, record_training_images
from vqaflow.pipeline.io.hdf5 import write_hdf5
from vqaflow.pipeline.training import job
from vqaflow.pipeline.training.loop import TrainingLoop
from vqaflow.pipeline.training.step import TrainStep


@pytest.mark.parametrize(
    "flags",
    [
        {"model": "mlin"},
        {"model": "mlin", "optimizer": "adamax", "learning_rate": 0.02, "masked_words": 0.15},
        {"model": "qbn"},
        {"model": "mcan", "loss": "binary"},
        {"model": "mlin", "precision": "bf16"},
        {"model": "mlin", "precision": "fp16"},
        pytest.param({"model": "mlin", "device": "cuda"}, marks=needs_gpu),
        pytest.param({"model": "qbn", "device": "cuda"}, marks=needs_gpu),
        pytest.param({"model": "qbn", "device": "cuda", "precision": "fp16"}, marks=needs_gpu),
    ],
    ids=str,
)
def test_unvalidated_model_answers_from_the_image_and_is_never_sure(flags):
    model, _ = run_training(epochs=15, **flags)
    predictions = model.predict_split(QUESTIONS, Path("features.h5"), control=True)
    assert predictions.answers == ANSWERS
    shuffled_images = shuffle_images(np.arange(40)).tolist()
    expected = [ANSWERS[offset + image] for offset in (0, 40) for image in shuffled_images]
    assert predictions.shuffled_answers == expected
    assert predictions.shuffled_question_answers == ANSWERS[40:] + ANSWERS[:40]
    assert not predictions.sure.any()


def test_training_stops_early_then_refits_small_dataset_on_all_questions(monkeypatch):
    questions_by_trainer = {}
    original_train_step = TrainStep.train_step

    def record_step(trainer, batch):
        questions_by_trainer.setdefault(trainer, set()).update(batch.questions.tolist())
        original_train_step(trainer, batch)

    monkeypatch.setattr(TrainStep, "train_step", record_step)
    model, _ = run_training(epochs="auto", **VALIDATION_FLAGS)

    first_fit, *_, refit = questions_by_trainer
    assert [len(questions) for questions in questions_by_trainer.values()] == [60, 60, 60, 60, 80]
    held_out = [set(range(80)) - questions for questions in questions_by_trainer.values()]
    assert set().union(*held_out) == set(range(80))  # the validation set and three disjoint folds
    assert first_fit.total_steps == 3000  # the limit of --epochs auto on a small dataset
    curves = read_curves()
    assert len(curves["loss"]) == first_fit.step < first_fit.total_steps / 2
    best_epoch = load_attributes(Path("run/model.h5"))["chosen_epoch"]
    assert len(refit.epoch_ends) == best_epoch
    assert curves["held_out_accuracy"][best_epoch - 1] == 1
    events = EventAccumulator("run/logs").Reload().Scalars("held_out/accuracy")
    assert [event.value for event in events] == pytest.approx(curves["held_out_accuracy"])
    predictions = model.predict_split(QUESTIONS, Path("features.h5"))
    assert predictions.answers == ANSWERS
    assert predictions.sure.mean() > 0.9


def test_failed_refit_is_not_sure_although_its_folds_succeeded(monkeypatch):
    original_run = TrainingLoop.run

    def permute_refit_classes(loop):
        result = original_run(loop)
        if len(loop.question_indices) == len(ANSWERS):
            for name in ("classifier.weight", "classifier.bias"):
                result.weights[name] = result.weights[name].roll(1, 0)
        return result

    monkeypatch.setattr(TrainingLoop, "run", permute_refit_classes)
    model, _ = run_training(epochs=8, **VALIDATION_FLAGS)
    predictions = model.predict_split(QUESTIONS, Path("features.h5"))
    assert (predictions.probabilities > 0.8).mean() > 0.5
    assert not predictions.sure.any()


def test_refit_that_underfits_is_repeated_for_longer(monkeypatch):
    original_run = TrainingLoop.run
    refit_epochs = []

    def corrupt_first_refit(loop):
        result = original_run(loop)
        if len(loop.question_indices) == len(ANSWERS):
            refit_epochs.append(loop.max_epochs)
            if len(refit_epochs) == 1:
                result.weights["classifier.weight"] = result.weights["classifier.weight"].roll(1, 0)
        return result

    monkeypatch.setattr(TrainingLoop, "run", corrupt_first_refit)
    monkeypatch.setattr(job, "choose_refit_epochs", lambda *_: 6)
    model, _ = run_training(epochs=8, **VALIDATION_FLAGS)
    assert refit_epochs == [6, 8]
    assert model.predict_split(QUESTIONS, Path("features.h5")).sure.mean() > 0.9


def test_fine_tuning_on_base_images_discounts_answers_that_base_may_recall():
    run_training("base", epochs=8, **VALIDATION_FLAGS)
    base_path = Path("base/model.h5")
    record_training_images(base_path, [np.arange(1, 41, dtype=np.uint64)])
    with write_hdf5(base_path, update=True) as file:
        file.attrs["held_out_accuracy"] = 0.5
    model, _ = run_training(epochs=1, from_model=base_path, **VALIDATION_FLAGS)
    predictions = model.predict_split(QUESTIONS, Path("features.h5"))
    assert predictions.answers == ANSWERS
    assert model.uncertainty.record.scores.tolist() == [0.5] * 60
    assert not predictions.sure.any()


def test_two_processes_validate_and_stop_together(monkeypatch):
    patch_distributed_launch(monkeypatch)
    run_training(epochs=3, processes=2, **VALIDATION_FLAGS)
    assert len(read_curves()["held_out_accuracy"]) == 3


@pytest.mark.parametrize(
    "flags",
    [{"model": "qbn"}, {"optimizer": "adamax", "masked_words": 0.3}, {"precision": "fp16"}],
    ids=str,
)
def test_resumed_training_matches_uninterrupted_weights(flags, monkeypatch):
    run_training("uninterrupted", **flags)
    steps = []
    original_train_step = TrainStep.train_step

    def interrupt_twice(trainer, batch):
        steps.append(trainer.step)
        if len(steps) in (7, 19):
            raise KeyboardInterrupt
        original_train_step(trainer, batch)

    monkeypatch.setattr(TrainStep, "train_step", interrupt_twice)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_training(checkpoint_seconds=0, **flags)
    run_training(**flags)
    assert steps == sorted(steps)  # no finished step was repeated
    assert read_datasets("run", "weights") == read_datasets("uninterrupted", "weights")


def test_resumed_fit_and_refit_match_uninterrupted_model_file(monkeypatch):
    flags = VALIDATION_FLAGS | {"epochs": 3, "dropout": 0.1, "model": "butd", "batch_size": 16}
    run_training("uninterrupted", **flags)
    steps = []
    original_train_step = TrainStep.train_step

    def interrupt_repeatedly(trainer, batch):
        steps.append(trainer.step)
        begins_new_epoch = trainer.step in trainer.epoch_ends and steps[-2] != steps[-1]
        if len(steps) % 5 == 0 or begins_new_epoch:
            raise KeyboardInterrupt
        original_train_step(trainer, batch)

    monkeypatch.setattr(TrainStep, "train_step", interrupt_repeatedly)
    for _ in range(100):
        with suppress(KeyboardInterrupt):
            run_training(checkpoint_seconds=0, **flags)
            break
    assert len(steps) > 30
    assert read_datasets("run") == read_datasets("uninterrupted")
