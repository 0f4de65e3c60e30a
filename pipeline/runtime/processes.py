"""Starting and coordinating torch.distributed process groups."""

import logging
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException, spawn

from vqaflow.pipeline.cache.artifact import Artifact
from vqaflow.pipeline.console import configure_logging
from vqaflow.pipeline.distributed import ENVIRONMENT_VARIABLES, DistributedContext
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError
from vqaflow.pipeline.runtime.shutdown import skip_gc_at_exit

GROUP_TIMEOUT = timedelta(hours=12)  # another rank may still be running an earlier stage
STEP_TIMEOUT = timedelta(minutes=15)  # the first training step includes compilation


def launch_processes(function: Callable[[], None], process_count: int) -> None:
    """Call `function` in each process of a new group of `process_count` processes.

    If `process_count` is 1, or this process already belongs to a group, `function` is called
    directly. Otherwise it must be picklable. If workers raise one of `USER_ERRORS`, the earliest
    is raised again in this process.

    Raises:
        PipelineError: A worker died without raising an exception.
    """
    if process_count == 1 or DistributedContext.from_environment().size > 1:
        function()
        return
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    thread_count = max(1, torch.get_num_threads() // process_count)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        try:
            spawn(_run_worker, (function, process_count, thread_count, directory), process_count)
        except (ProcessExitedException, ProcessRaisedException) as error:
            error_paths = list(directory.glob("error-*"))
            if error_paths:
                earliest_path = min(error_paths, key=os.path.getmtime)
                raise pickle.loads(earliest_path.read_bytes()) from None
            if isinstance(error, ProcessRaisedException):
                raise
            raise PipelineError(
                f"One of {process_count} worker processes died ({error}). Run again to resume."
            ) from None


def _run_worker(
    rank: int, function: Callable[[], None], world_size: int, thread_count: int, directory: Path
) -> None:
    """Join the group and call `function`. Pickle a user error into `directory` for the parent."""
    context = DistributedContext(rank, world_size, local_rank=rank)
    os.environ.update(zip(ENVIRONMENT_VARIABLES, map(str, context), strict=True))
    # A worker receives SIGINT when its parent is killed, and background jobs ignore it by default.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(thread_count)
    configure_logging()
    skip_gc_at_exit()
    _init_process_group((directory / "rendezvous").as_uri())
    try:
        function()
    except USER_ERRORS as error:
        partial_path = directory / f"partial-{rank}"
        partial_path.write_bytes(pickle.dumps(error))
        partial_path.replace(directory / f"error-{rank}")
        sys.exit(1)
    distributed.destroy_process_group()


def _init_process_group(init_method: str = "env://") -> None:
    """Initialize the default process group, unless it is already initialized."""
    if distributed.is_initialized():
        return
    context = DistributedContext.from_environment()
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(
        backend, init_method, timeout=GROUP_TIMEOUT, rank=context.rank, world_size=context.size
    )


def create_training_group() -> distributed.ProcessGroup:
    """Wait for every rank, then return a group of all ranks with the shorter `STEP_TIMEOUT`."""
    distributed.all_reduce(torch.zeros(1))
    return distributed.new_group(timeout=STEP_TIMEOUT)


def ensure_artifact_distributed(
    artifact: Artifact, write: Callable[[Path], None], not_before: int
) -> bool:
    """Run `Artifact.ensure` under torchrun: rank 0 holds the lock, and every rank calls `write`.

    Returns:
        Whether the artifact was written. Always false on ranks other than 0.
    """

    def write_on_all_ranks(partial_path: Path) -> None:
        _broadcast_path(partial_path)
        write(partial_path)

    _init_process_group()
    if DistributedContext.from_environment().is_main:
        was_written = artifact.ensure(write_on_all_ranks, not_before)
        _broadcast_path(None)  # tells the other ranks that the artifact is complete
        return was_written
    while partial_path := _broadcast_path(None):
        write(partial_path)
    return False


def _broadcast_path(path: Path | None) -> Path | None:
    """Return rank 0's `path` on every rank."""
    message = [path]
    distributed.broadcast_object_list(message, device=torch.device("cpu"))
    return message[0]
