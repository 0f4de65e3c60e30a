"""Retries training in a fallback step mode after a step fails."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from vqaflow.extract.errors import get_first_line
from vqaflow.pipeline.console import log
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError
from vqaflow.pipeline.runtime.devices import is_out_of_memory
from vqaflow.pipeline.runtime.processes import launch_processes
from vqaflow.pipeline.training.dry_run import DryRun
from vqaflow.pipeline.training.monitor import DivergedError
from vqaflow.pipeline.training.step import StepMode
from vqaflow.pipeline.training.step_modes import choose_fallback_mode


class StepError(PipelineError):
    """A step failed, and another mode may succeed. `args` holds the message and that `StepMode`."""


@contextmanager
def translate_step_errors(dry_run: DryRun, mode: StepMode) -> Iterator[None]:
    """Convert an exception from a step in `mode` to a `StepError`, if there is a fallback mode.

    User errors propagate unchanged, except divergence, which an optimized mode may have caused.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, USER_ERRORS) and not isinstance(error, DivergedError):
            raise
        fallback_mode = choose_fallback_mode(dry_run, mode, is_out_of_memory(error))
        if fallback_mode is None:
            raise
        first_sentence = get_first_line(error).partition(". ")[0]
        raise StepError(f"Training with {mode} failed: {first_sentence}", fallback_mode) from error


def launch_with_retries(train: Callable[[StepMode | None], None], process_count: int) -> None:
    """Call `train(None)` in `process_count` processes, then `train(mode)` after each `StepError`.

    Raises:
        PipelineError: A step failed under torchrun, whose other processes cannot be restarted
            from here. The message gives the flags that resume in the fallback mode.
    """
    mode = None
    while True:
        try:
            launch_processes(partial(train, mode), process_count)
            return
        except StepError as error:
            message, mode = error.args
        if DistributedContext.from_environment().size > 1:
            raise PipelineError(f"{message}. Run again with {_format_flags(mode)} to resume.")
        log.warning("%s. Retrying from the last checkpoint.", message)
        gc.collect()  # frees the failed attempt's tensors, now that its traceback is released


def _format_flags(mode: StepMode) -> str:
    flags = f"--micro-batch {mode.micro_batch}"
    return flags if mode.is_optimized else f"{flags} --compile false"
