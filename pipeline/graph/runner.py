"""Runs stages in this process, without Luigi. Errors propagate as exceptions."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import uuid4

from vqaflow.pipeline.graph.schedule import Schedule, run_jobs
from vqaflow.pipeline.graph.stage import Stage


@contextmanager
def run_stages(goals: Sequence[Stage], *, force: bool = False) -> Iterator[None]:
    """Bring `goals` up to date, and keep their files leased until the `with` block ends.

    With `force`, every stage upstream of `goals` runs again too.
    """
    schedule = Schedule(goals, forced_at=time.time_ns() if force else 0, force_upstream=True)
    lease = schedule.acquire_lease(uuid4().hex)
    try:
        schedule.run_preflight()
        for jobs in schedule.jobs.values():
            run_jobs("vqaflow", jobs)
        yield
    finally:
        lease.release(command_continues=False)
