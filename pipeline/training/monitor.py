"""Progress reporting, periodic checkpoints and divergence detection during training."""

import math
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from torch.utils.tensorboard import SummaryWriter

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.training.checkpoint import Checkpoint

LOG_INTERVAL_STEPS = 25


class DivergedError(PipelineError):
    """The loss or the weights became NaN or Inf."""


class Monitor:
    """Callbacks of the training loop on rank 0. Call them inside the monitor's `with` block.

    They update the progress bar and TensorBoard, save `checkpoint` every `checkpoint_seconds`,
    and raise `DivergedError` before non-finite weights can replace a checkpoint.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        loader: BatchLoader,
        log_directory: Path,
        checkpoint_seconds: float,
    ) -> None:
        self._checkpoint = checkpoint
        self._trainer = checkpoint.trainer
        self._selector = checkpoint.selector
        self._loader = loader
        self._log_directory = log_directory
        self._checkpoint_seconds = checkpoint_seconds
        self._last_save_time = time.monotonic()
        self._throughputs: list[float] = []  # questions per second, in each logging interval
        self._epoch_text = ""
        self._metrics_text = ""
        self._progress_bar = make_progress_bar(
            f"Training {self._trainer.model.settings.model}",
            "step",
            total=self._trainer.total_steps,
            initial=self._trainer.step,
        )

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # On a full disk, the writer's thread would print a traceback for an error that
            # `flush` also raises.
            stack.enter_context(_filter_thread_os_errors())
            stack.enter_context(self._progress_bar)
            # `purge_step` hides the events that an interrupted run logged after its checkpoint.
            writer = SummaryWriter(str(self._log_directory), purge_step=self._trainer.step + 1)
            self._writer = stack.enter_context(writer)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def questions_per_second(self) -> float:
        """The median throughput, which excludes warm-up and checkpoints. NaN if no step ran."""
        return statistics.median(self._throughputs or [math.nan])

    def start_epoch(self, epoch: int, last_epoch: int) -> None:
        """Start the zero-based `epoch`. Early stopping may raise the one-based `last_epoch`."""
        self._progress_bar.total = self._trainer.epoch_ends[last_epoch - 1]
        self._epoch_text = f"epoch {epoch + 1}/{last_epoch}"
        self._epoch_end_step = self._trainer.epoch_ends[epoch]
        self._start_interval()

    def end_step(self) -> None:
        """Log the metrics and save a checkpoint, if either is due."""
        self._progress_bar.update()
        is_epoch_end = self._trainer.step == self._epoch_end_step
        if is_epoch_end or self._trainer.step % LOG_INTERVAL_STEPS == 0:
            self._log_interval()
            self._start_interval()
        is_checkpoint_due = self._is_checkpoint_due()
        if (is_epoch_end or is_checkpoint_due) and not self._trainer.has_finite_weights():
            raise self._make_diverged_error()
        if is_checkpoint_due and not is_epoch_end:  # `end_epoch` saves after validation
            self._save_checkpoint()

    def end_epoch(self, *, is_last: bool) -> None:
        """Log the validation metrics of the epoch, and save a checkpoint if one is due."""
        step = self._trainer.step
        if self._selector:
            history = self._selector.early_stopping
            self._writer.add_scalar("held_out/accuracy", history.validation_accuracies[-1], step)
            self._writer.add_scalar("held_out/loss", history.validation_losses[-1], step)
            self._update_postfix()
        if is_last:
            # A refit may follow a validated training, and an interruption must not repeat both.
            if self._selector:
                self._save_checkpoint()
            self._progress_bar.total = step
        elif self._is_checkpoint_due():
            self._save_checkpoint()

    def _is_checkpoint_due(self) -> bool:
        return time.monotonic() - self._last_save_time >= self._checkpoint_seconds

    def _save_checkpoint(self) -> None:
        self._checkpoint.save()
        self._last_save_time = time.monotonic()

    def _start_interval(self) -> None:
        self._interval_start_step = self._trainer.step
        self._interval_start_time = time.perf_counter()
        self._interval_start_wait_seconds = self._loader.wait_seconds

    def _log_interval(self) -> None:
        """Log the per-question means of the training metrics since `_start_interval`."""
        step = self._trainer.step
        curves = {
            name: curve[self._interval_start_step : step]
            for name, curve in self._trainer.curves.items()
        }
        counts = curves.pop("questions")
        metrics = {name: float(curve @ counts / counts.sum()) for name, curve in curves.items()}
        if not math.isfinite(metrics["loss"]):
            raise self._make_diverged_error()
        seconds = time.perf_counter() - self._interval_start_time
        wait_seconds = self._loader.wait_seconds - self._interval_start_wait_seconds
        self._throughputs.append(float(counts.sum()) / seconds)
        metrics["questions_per_second"] = self._throughputs[-1]
        metrics["share_waiting_for_data"] = wait_seconds / seconds
        for name, value in metrics.items():
            self._writer.add_scalar(f"train/{name}", value, step)
        self._writer.flush()
        self._metrics_text = (
            f"loss {metrics['loss']:.3f}, training accuracy {metrics['accuracy']:.0%}"
        )
        self._update_postfix()

    def _update_postfix(self) -> None:
        parts = [self._epoch_text]
        if self._selector and self._selector.early_stopping.epoch_count:
            accuracy = self._selector.early_stopping.validation_accuracies[-1]
            parts.append(f"validation accuracy {accuracy:.1%}")
        parts.append(self._metrics_text)
        parts.append(f"waited for data {self._loader.wait_seconds:.0f} s")
        self._progress_bar.set_postfix_str(", ".join(parts), refresh=False)

    def _make_diverged_error(self) -> DivergedError:
        return DivergedError(
            f"Loss or weights became NaN or Inf by step {self._trainer.step:,}. The last finite "
            "checkpoint is kept. Use a --learning-rate below "
            f"{self._trainer.settings.learning_rate:g}, or --precision fp32."
        )


@contextmanager
def _filter_thread_os_errors() -> Iterator[None]:
    """Print no traceback for an uncaught `OSError` in another thread."""
    original_hook = threading.excepthook

    def handle_exception(arguments: threading.ExceptHookArgs) -> None:
        if not issubclass(arguments.exc_type, OSError):
            original_hook(arguments)

    threading.excepthook = handle_exception
    try:
        yield
    finally:
        threading.excepthook = original_hook
