import pytest

from vqaflow.pipeline.training.early_stopping import EarlyStopping


def record_epochs(accuracies, losses, training_losses=None):
    """Return an `EarlyStopping` with these metrics. By default the training loss keeps falling."""
    training_losses = training_losses or [1 / epoch for epoch in range(1, len(losses) + 1)]
    early_stopping = EarlyStopping()
    for metrics in zip(accuracies, losses, training_losses, strict=True):
        early_stopping.record_epoch(*metrics)
    return early_stopping


@pytest.mark.parametrize(
    ("accuracies", "losses", "steps_per_epoch", "best_epoch", "last_epoch"),
    [
        pytest.param([0.3, 0.5, 0.49, 0.48], [2, 1.5, 1.6, 1.7], 500, 2, 4, id="overfitting"),
        pytest.param([0.3, 0.5, 0.49, 0.48], [2, 1.5, 1.6, 1.7], 20, 2, 12, id="short epochs"),
        pytest.param([0.85] * 3, [0.4, 0.35, 0.3], 500, 3, 13, id="plateau"),
        pytest.param([0.865] * 3, [0.335, 0.332, 0.328], 500, 3, 11, id="below minimum delta"),
        pytest.param([0.98, 0.99, 0.99], [0.06, 0.03, 0.03], 500, 2, 4, id="low loss"),
        pytest.param([0.9, 0.999], [0.3, 0.01], 500, 2, 2, id="converged"),
    ],
)
def test_early_stopping_times_out_after_last_improvement(
    accuracies, losses, steps_per_epoch, best_epoch, last_epoch
):
    early_stopping = record_epochs(accuracies, losses)
    assert early_stopping.best_epoch == best_epoch
    assert early_stopping.compute_last_epoch(steps_per_epoch) == last_epoch


def test_early_stopping_does_not_count_rising_training_loss_as_overfitting():
    early_stopping = record_epochs([0.93, 0.9, 0.925], [0.21, 0.27, 0.23], [0.24, 0.28, 0.24])
    assert early_stopping.compute_last_epoch(500) == 11


@pytest.mark.parametrize(("steps_per_epoch", "expected"), [(500, 2), (30, 7), (1, 200)])
def test_early_stopping_allows_one_timeout_before_first_epoch(steps_per_epoch, expected):
    assert EarlyStopping().compute_last_epoch(steps_per_epoch) == expected


def test_best_epoch_trades_accuracy_for_much_lower_loss():
    early_stopping = record_epochs([0.80, 0.81], [0.5, 1.5])
    assert early_stopping.best_epoch == 1
    assert early_stopping.best_epoch_accuracy == 0.80
