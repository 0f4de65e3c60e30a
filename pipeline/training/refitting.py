"""Trains a job's network again: without each calibration fold, and on all questions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.loading.windows import count_batches
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.io.files import commit_file, get_temporary_path
from vqaflow.pipeline.io.hdf5 import load_fields, save_fields
from vqaflow.pipeline.training.held_out import HeldOutResults, collect_held_out_results
from vqaflow.pipeline.training.loop import TrainingLoop
from vqaflow.pipeline.training.network_factory import NetworkFactory
from vqaflow.pipeline.training.objective import Supervision
from vqaflow.pipeline.training.question_split import Holdout
from vqaflow.pipeline.training.validation import ValidationResult

REFIT_NAMES = ("all", "all-longer")  # in the names of each attempt's checkpoint and log directory
RETRY_EPOCH_FACTOR = 3
UNDERFIT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Refitter:
    """Runs variants of `loop`, which trains on all questions, each with its own checkpoint."""

    factory: NetworkFactory
    loop: TrainingLoop

    def run(
        self, folds: Sequence[Holdout], max_epochs: int
    ) -> tuple[VqaModel, dict[str, Tensor], HeldOutResults]:
        """Return the network of all questions, its weights, and the results on `folds`.

        The step at which a network learns a hard question varies between fits. If the final one
        scores lower on its own training questions than networks that never saw them, it has ended
        too early, and is trained once more for longer, within `max_epochs`.
        """
        fold_results = [self._validate_fold(fold, index) for index, fold in enumerate(folds)]
        longer_epochs = min(max_epochs, RETRY_EPOCH_FACTOR * self.loop.max_epochs)
        for attempt, epoch_count in enumerate(sorted({self.loop.max_epochs, longer_epochs})):
            if attempt:
                log.info("The final network underfits, so it trains for %d epochs", epoch_count)
            loop = replace(self.loop, max_epochs=epoch_count)
            model, weights = self._run_loop(self.factory, loop, REFIT_NAMES[attempt])
            results = collect_held_out_results(self.factory, model, weights, folds, fold_results)
            if results.final.scores.mean() >= results.fold.scores.mean() - UNDERFIT_TOLERANCE:
                break
        return model, weights, results

    def _validate_fold(self, fold: Holdout, index: int) -> ValidationResult:
        """Train without `fold` for about as many steps as `loop`, and score the fold.

        The result is stored beside the checkpoints, so that a resumed job does not train again.
        """
        name = f"fold-{index}"
        result_path = self.loop.checkpoint_path.with_name(f"{name}.h5")
        if result_path.exists():
            return ValidationResult(**load_fields(result_path))
        log.info("Training again without %d questions, to calibrate on them", len(fold.held_out))
        batch_size = self.factory.settings.training.batch_size
        step_count = self.loop.max_epochs * count_batches(self.loop.question_indices, batch_size)
        epoch_count = round(step_count / count_batches(fold.training, batch_size))
        loop = replace(self.loop, question_indices=fold.training, max_epochs=epoch_count)
        factory = self.factory.exclude_labels(fold)
        model, weights = self._run_loop(factory, loop, name)
        result = factory.build_validator(model, fold).evaluate(weights)
        if DistributedContext.from_environment().is_main:
            temporary_path = get_temporary_path(result_path)
            save_fields(temporary_path, result._asdict())
            commit_file(temporary_path, result_path)
            self._get_checkpoint_path(name).unlink(missing_ok=True)
        return result

    def _run_loop(
        self, factory: NetworkFactory, loop: TrainingLoop, name: str
    ) -> tuple[VqaModel, dict[str, Tensor]]:
        model = factory.build_network(loop.question_indices)
        loop = replace(
            loop,
            supervision=Supervision.from_training_set(factory.data),
            model=model,
            checkpoint_path=self._get_checkpoint_path(name),
            log_directory=loop.log_directory / name,
        )
        return model, loop.run().weights

    def _get_checkpoint_path(self, name: str) -> Path:
        return self.loop.checkpoint_path.with_name(f"checkpoint-{name}.h5")
