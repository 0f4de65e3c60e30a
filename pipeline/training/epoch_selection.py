"""Validates each epoch, and keeps the weights of the best one."""

from collections.abc import Mapping

import torch
from torch import Tensor, distributed

from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.training.early_stopping import EarlyStopping
from vqaflow.pipeline.training.validation import Validator


class EpochSelector:
    """Passes a `Validator`'s metrics to `EarlyStopping`, and holds the best epoch's weights."""

    def __init__(self, validator: Validator) -> None:
        self.validator = validator
        self.early_stopping = EarlyStopping()
        self.best_weights: dict[str, Tensor] = {}  # on the CPU

    def validate_epoch(self, weights: Mapping[str, Tensor], training_loss: float) -> None:
        """Record the validation metrics of an epoch's `weights`; copy them if they are the best."""
        result = self.validator.evaluate(weights)
        metrics = torch.tensor([result.scores.mean(), result.losses.mean()], dtype=torch.float64)
        if DistributedContext.from_environment().size > 1:
            # Rounding differences between ranks could otherwise stop one before the others.
            distributed.broadcast(metrics, 0)
        accuracy, loss = metrics.tolist()
        self.early_stopping.record_epoch(accuracy, loss, training_loss)
        if self.early_stopping.best_epoch == self.early_stopping.epoch_count:
            self.best_weights = {
                name: tensor.to("cpu", copy=True) for name, tensor in weights.items()
            }

    @property
    def curves(self) -> dict[str, Tensor]:
        """One value per epoch for each metric, under its key in checkpoints and model files."""
        curves = {
            "held_out_accuracy": self.early_stopping.validation_accuracies,
            "held_out_loss": self.early_stopping.validation_losses,
            "training_loss": self.early_stopping.training_losses,
        }
        return {name: torch.tensor(curve, dtype=torch.float64) for name, curve in curves.items()}

    def restore(self, curves: Mapping[str, Tensor], best_weights: dict[str, Tensor]) -> None:
        """Restore the `curves` and `best_weights` that a checkpoint saved."""
        self.early_stopping = EarlyStopping(
            validation_accuracies=curves["held_out_accuracy"].tolist(),
            validation_losses=curves["held_out_loss"].tolist(),
            training_losses=curves["training_loss"].tolist(),
        )
        self.best_weights = best_weights
