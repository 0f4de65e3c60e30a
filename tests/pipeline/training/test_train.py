from pathlib import Path

import h5py
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.training import QUESTIONS, read_datasets, run_training, write_features
from vqaflow.pipeline.errors import PipelineError


def test_train_model_weights_depend_only_on_seed():
    for directory, seed in [("first", 1), ("same_seed", 1), ("other_seed", 2)]:
        run_training(directory, seed=seed, epochs=1)
    weights = read_datasets("first", "weights")
    assert read_datasets("same_seed", "weights") == weights
    other_weights = read_datasets("other_seed", "weights")
    assert other_weights["classifier.weight"] != weights["classifier.weight"]


def test_train_model_raises_on_divergence_and_keeps_finite_checkpoint():
    with pytest.raises(PipelineError, match=r"NaN or Inf.*--learning-rate"):
        run_training(learning_rate=1e30, checkpoint_seconds=0)
    assert not Path("run/model.h5").exists()
    with h5py.File("run/checkpoint.h5") as file:
        assert all(np.isfinite(weights[()]).all() for weights in file["weights"].values())


def test_train_model_logs_loss_and_data_wait_to_tensorboard():
    run_training(epochs=3)
    events = EventAccumulator("run/logs").Reload()
    losses = [event.value for event in events.Scalars("train/loss")]
    assert losses[-1] < losses[0]
    assert events.Scalars("train/share_waiting_for_data")


def test_trained_model_rejects_features_from_other_detector_weights():
    model, _ = run_training(epochs=1)
    with pytest.raises(PipelineError, match="detector weights"):
        model.predict_split(QUESTIONS, write_features("other.h5", weights="other"))
