"""The loop over epochs that trains one network."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.console.tracing import trace_span
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.windows import count_batches, iter_batch_indices, plan_windows
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.training.allocator import keep_freed_memory
from vqaflow.pipeline.training.checkpoint import Checkpoint
from vqaflow.pipeline.training.dry_run import DryRun
from vqaflow.pipeline.training.epoch_selection import EpochSelector
from vqaflow.pipeline.training.monitor import Monitor
from vqaflow.pipeline.training.objective import Supervision
from vqaflow.pipeline.training.retry import translate_step_errors
from vqaflow.pipeline.training.step import StepMode, TrainStep


class TrainingResult(NamedTuple):
    """The output of a `TrainingLoop`."""

    weights: dict[str, Tensor]  # of the best epoch, or of the last if there is no validation set
    curves: dict[str, Tensor]
    questions_per_second: float  # 0 on ranks other than 0


@dataclass(frozen=True)
class TrainingLoop:
    """Trains `model` for `max_epochs`, or until `selector`'s early stopping ends the training."""

    supervision: Supervision
    loader: BatchLoader
    dry_run: DryRun  # provides the settings, and the fallback if `mode` fails
    mode: StepMode
    model: VqaModel
    question_indices: np.ndarray  # the questions of `loader` to train on
    max_epochs: int
    checkpoint_path: Path
    log_directory: Path
    selector: EpochSelector | None = None

    def run(self) -> TrainingResult:
        """Train, resuming from the checkpoint if there is one.

        Raises:
            StepError: A step failed, and another step mode may succeed.
            DivergedError: The loss or weights became NaN or Inf, and no other mode remains.
        """
        trainer = self._build_trainer()
        checkpoint = Checkpoint(self.checkpoint_path, trainer, self.selector)
        checkpoint.resume()
        checkpoint.check_disk_space()

        monitor = None
        if trainer.context.is_main:
            checkpoint_seconds = self.dry_run.settings.runtime.checkpoint_seconds
            monitor = Monitor(checkpoint, self.loader, self.log_directory, checkpoint_seconds)
        is_cpu = self.loader.device.type == "cpu"
        with monitor or nullcontext(), keep_freed_memory() if is_cpu else nullcontext():
            epoch = self.selector.early_stopping.epoch_count if self.selector else trainer.epoch
            while epoch < self._compute_last_epoch(trainer):
                with trace_span("epoch"):
                    self._run_epoch(epoch, trainer, monitor)
                epoch += 1

        curves = {name: curve[: trainer.step] for name, curve in trainer.curves.items()}
        throughput = monitor.questions_per_second if monitor else 0
        if self.selector:
            curves |= self.selector.curves
            return TrainingResult(self.selector.best_weights, curves, throughput)
        return TrainingResult(trainer.get_inference_weights(), curves, throughput)

    def _build_trainer(self) -> TrainStep:
        training = self.dry_run.settings.training
        step_counts = [
            sum(count_batches(window, training.batch_size) for window in self._iter_windows(epoch))
            for epoch in range(self.max_epochs)
        ]
        return TrainStep(
            self.model,
            self.supervision,
            training,
            step_counts,
            self.loader.device,
            self.loader.dtype,
            self.mode,
            DistributedContext.from_environment(),
        )

    def _run_epoch(self, epoch: int, trainer: TrainStep, monitor: Monitor | None) -> None:
        """Run the remaining steps of the zero-based `epoch`, then validate it."""
        if monitor:
            monitor.start_epoch(epoch, self._compute_last_epoch(trainer))
        first_step = trainer.epoch_ends[epoch - 1] if epoch else 0
        batch_indices = iter_batch_indices(
            self._iter_windows(epoch),
            trainer.settings.batch_size,
            trainer.context,
            skip=trainer.step - first_step,
        )
        for batch in self.loader.iter_batches(batch_indices, fixed_shape=self.mode.is_optimized):
            with translate_step_errors(self.dry_run, self.mode):
                trainer.train_step(batch)
                if monitor:
                    monitor.end_step()
        if self.selector:
            training_loss = float(trainer.curves["loss"][first_step : trainer.step].mean())
            self.selector.validate_epoch(trainer.get_inference_weights(), training_loss)
        if monitor:
            monitor.end_epoch(is_last=epoch + 1 == self._compute_last_epoch(trainer))

    def _compute_last_epoch(self, trainer: TrainStep) -> int:
        """Return the one-based epoch after which training ends, given the metrics so far."""
        if not self.selector:
            return self.max_epochs
        steps_per_epoch = trainer.epoch_ends[0]
        last_epoch = self.selector.early_stopping.compute_last_epoch(steps_per_epoch)
        return min(self.max_epochs, last_epoch)

    def _iter_windows(self, epoch: int) -> Iterator[np.ndarray]:
        """Yield each window's question indices, in an order that the seed and `epoch` determine."""
        training = self.dry_run.settings.training
        rng = np.random.default_rng([training.seed, epoch])
        image_indices = self.loader.image_indices[self.question_indices]
        for window in plan_windows(image_indices, training.window, rng):
            yield self.question_indices[window]
