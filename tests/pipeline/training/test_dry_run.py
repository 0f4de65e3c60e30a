"""The dropout self-check."""

import pytest
import torch

from tests.support.training import EAGER_FLAGS, prepare_training
from vqaflow.pipeline.training.dry_run import DryRun
from vqaflow.pipeline.training.objective import Objective
from vqaflow.pipeline.training.step import StepMode, TrainStep


@pytest.fixture
def dry_run():
    settings, _ = prepare_training(dropout=0.3, **EAGER_FLAGS)
    return DryRun.from_settings(settings, feature_width=8)


def test_verify_dropout_passes_if_two_seeds_give_equal_losses(dry_run, monkeypatch):
    compute_loss = Objective.forward

    def report_constant_loss(objective, batch):
        loss, metric_sums = compute_loss(objective, batch)
        return loss, torch.ones_like(metric_sums)

    monkeypatch.setattr(Objective, "forward", report_constant_loss)
    assert dry_run._verify_dropout(StepMode(2)) is None


@pytest.mark.parametrize(
    "seed_generator", [lambda _: None, lambda _: torch.manual_seed(0)], ids=["never", "constant"]
)
def test_verify_dropout_raises_if_masks_ignore_the_step(dry_run, seed_generator, monkeypatch):
    monkeypatch.setattr(TrainStep, "_seed_generator", seed_generator)
    with pytest.raises(ArithmeticError, match="dropout ignores the seed: the logits differ"):
        dry_run._verify_dropout(StepMode(2))
