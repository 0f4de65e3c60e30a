"""Early stopping: which epoch is best, and after which epoch training ends."""

import math
from dataclasses import dataclass, field

import numpy as np

# An epoch is an improvement if it beats the best accuracy or the best loss by this much.
MIN_ACCURACY_DELTA = 0.002
MIN_LOSS_DELTA = 0.01
# Training stops once both this many epochs and this many steps have passed without improvement.
TIMEOUT_EPOCHS = 2
TIMEOUT_STEPS = 200
# On a plateau, the timeout is this many times as long.
PLATEAU_TIMEOUT_FACTOR = 5
PLATEAU_MIN_LOSS = 0.05
# The loss breaks ties in accuracy, which are common on a small validation set.
LOSS_WEIGHT = 0.02


@dataclass
class EarlyStopping:
    """The metrics of each finished epoch, and the decisions that follow from them alone.

    Epochs are numbered from 1. Accuracies are fractions from 0 to 1.
    """

    validation_accuracies: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    training_losses: list[float] = field(default_factory=list)

    def record_epoch(self, accuracy: float, loss: float, training_loss: float) -> None:
        """Append an epoch's validation `accuracy` and `loss`, and its mean `training_loss`."""
        self.validation_accuracies.append(accuracy)
        self.validation_losses.append(loss)
        self.training_losses.append(training_loss)

    @property
    def epoch_count(self) -> int:
        """The number of recorded epochs."""
        return len(self.validation_accuracies)

    @property
    def best_epoch(self) -> int:
        """The first epoch that maximizes `accuracy - LOSS_WEIGHT * loss`."""
        accuracies = np.array(self.validation_accuracies)
        losses = np.array(self.validation_losses)
        return 1 + int(np.argmax(accuracies - LOSS_WEIGHT * losses))

    @property
    def best_epoch_accuracy(self) -> float:
        """The validation accuracy of `best_epoch`."""
        return self.validation_accuracies[self.best_epoch - 1]

    def compute_last_epoch(self, steps_per_epoch: int) -> int:
        """Return the epoch after which training stops, unless a later epoch is an improvement."""
        last_improved_epoch = 0
        best_accuracy = -math.inf
        best_loss = math.inf
        metrics = zip(self.validation_accuracies, self.validation_losses, strict=True)
        for epoch, (accuracy, loss) in enumerate(metrics, start=1):
            if accuracy > best_accuracy + MIN_ACCURACY_DELTA or loss < best_loss - MIN_LOSS_DELTA:
                last_improved_epoch = epoch
                best_accuracy = max(best_accuracy, accuracy)
                best_loss = min(best_loss, loss)
        has_converged = (
            best_accuracy > 1 - 2 * MIN_ACCURACY_DELTA and best_loss < 2 * MIN_LOSS_DELTA
        )
        if has_converged:
            return last_improved_epoch
        timeout_epochs = max(TIMEOUT_EPOCHS, math.ceil(TIMEOUT_STEPS / steps_per_epoch))
        if self._is_on_plateau():
            timeout_epochs *= PLATEAU_TIMEOUT_FACTOR
        return last_improved_epoch + timeout_epochs

    def _is_on_plateau(self) -> bool:
        """Return whether both losses are still high, without any sign of overfitting.

        Such a network may still learn a harder question type.
        """
        if not self.validation_losses:
            return False
        lower_loss = min(self.validation_losses[-1], self.training_losses[-1])
        return lower_loss > PLATEAU_MIN_LOSS and not self._is_overfitting()

    def _is_overfitting(self) -> bool:
        """Return whether the validation loss rose from its minimum while the training loss fell."""
        min_index = int(np.argmin(self.validation_losses))
        validation_increase = self.validation_losses[-1] - self.validation_losses[min_index]
        training_decrease = self.training_losses[min_index] - self.training_losses[-1]
        return min(validation_increase, training_decrease) > MIN_LOSS_DELTA
