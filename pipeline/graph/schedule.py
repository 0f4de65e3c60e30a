"""Finds the stages that a command must run, and orders them. Both runners use it."""

import multiprocessing
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.cache.leases import FileLease
from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.console.tracing import trace_span
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.errors import SIGINT_EXIT_CODE, BadImagesError, PipelineError
from vqaflow.pipeline.graph.prefetching import PrefetchCall, prefetch_in_background
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import Stage, iter_closure
from vqaflow.pipeline.io.locks import is_locked


class Job(NamedTuple):
    """A stage to run."""

    stage: Stage
    not_before: int  # the time in nanoseconds at which it was forced, or 0
    deferred_jobs: tuple["Job", ...] = ()  # dependencies that run directly before this job

    @property
    def is_complete(self) -> bool:
        return self.stage.artifact.is_current(self.not_before)

    @property
    def is_collective(self) -> bool:
        """Whether all the processes of a torchrun group must run this job together."""
        return self.stage.is_collective and DistributedContext.from_environment().size > 1

    def run(self) -> bool:
        """Write the stage's artifact unless it is current. Return whether it was written."""
        force = bool(self.not_before)
        write = partial(self.stage.write, force=force)
        if self.is_collective:
            from vqaflow.pipeline.runtime.processes import ensure_artifact_distributed

            return ensure_artifact_distributed(self.stage.artifact, write, self.not_before)
        join_writer = partial(self.stage.join_writer, force=force)
        return self.stage.artifact.ensure(write, self.not_before, join_writer)


class Schedule:
    """The pending jobs of one command.

    Attributes:
        goals: The stages that the command asks for.
        jobs: The pending jobs by stage class. Each class comes after those that it depends on.
            A job that is deferred, so that its downloads overlap other work, appears only in the
            `deferred_jobs` of those that need it.
    """

    def __init__(
        self, goals: Sequence[Stage], *, forced_at: int = 0, force_upstream: bool = False
    ) -> None:
        """Find what is missing or stale among `goals` and their dependencies.

        Args:
            goals: The stages to bring up to date.
            forced_at: The time of a `--force` in nanoseconds, or 0. It applies to `goals`.
            force_upstream: Whether `forced_at` also applies to everything upstream.
        """
        self.goals = goals
        self._pending: dict[Path, Job] = {}
        self._deferred: dict[Path, Job] = {}  # a subset of `_pending`
        self._visited: set[Stage] = set()
        self._upstream_forced_at = forced_at if force_upstream else 0
        self._goal_times = dict.fromkeys(goals, forced_at)
        with trace_span("planning"):
            for goal in goals:
                self._visit(goal)

        self._unordered_jobs: dict[type[Stage], list[Job]] = {}
        for job in self._pending.values():
            self._unordered_jobs.setdefault(type(job.stage), []).append(job)
        self.jobs: dict[type[Stage], list[Job]] = {}
        for stage_class in sorted(self._unordered_jobs, key=lambda cls: -cls.priority):
            self._append_after_dependencies(stage_class)
        self._ordered_stages = [job.stage for jobs in self.jobs.values() for job in jobs]
        self._move_prefetchable_jobs()

    def list_upstream_classes(self, stages: Iterable[Stage]) -> list[type[Stage]]:
        """Return the classes in `jobs` that `stages`, or their deferred jobs, directly need."""
        classes = []
        for stage in stages:
            for dependency in stage.dependencies:
                if dependency.path in self._deferred:
                    classes += self.list_upstream_classes([dependency])
                elif dependency.path in self._pending:
                    classes.append(type(dependency))
        return list(dict.fromkeys(classes))

    def run_preflight(self) -> None:
        """Check the hosts, weights, models and disk space that the pending jobs need."""
        preflight = Preflight(set(iter_closure(self.goals)), self._pending)
        with trace_span("preflight"):
            for stage in self._ordered_stages:
                stage.check_requirements(preflight)
            preflight.finish()

    def acquire_lease(self, command_id: str) -> FileLease:
        """Lease every file that the goals need, so that `vqaflow clean` keeps it."""
        plan = self.goals[0].plan
        paths = [path for stage in iter_closure(self.goals) for path in stage.list_used_paths()]
        return FileLease(plan.work_dir, command_id, [plan.locator.download_directory, *paths])

    def _visit(self, stage: Stage) -> None:
        """Mark `stage` and its dependencies as pending; stop at up-to-date artifacts."""
        if stage in self._visited:
            return
        self._visited.add(stage)
        job = Job(stage, self._goal_times.get(stage, self._upstream_forced_at))
        if job.is_complete:
            return
        stage.validate()
        # Models may share a file. The variant with more extras, such as grids, serves them all.
        other = self._pending.get(stage.path)
        if other is None or len(stage.artifact.extras) > len(other.stage.artifact.extras):
            self._pending[stage.path] = job
        for dependency in stage.dependencies:
            self._visit(dependency)

    def _append_after_dependencies(self, stage_class: type[Stage]) -> None:
        if stage_class in self.jobs:
            return
        jobs = self._unordered_jobs[stage_class]
        for upstream_class in self.list_upstream_classes(job.stage for job in jobs):
            self._append_after_dependencies(upstream_class)
        self.jobs[stage_class] = jobs

    def _move_prefetchable_jobs(self) -> None:
        """Move each prefetchable job to its dependents, if a job of their class precedes them."""
        fixed_paths = {goal.path for goal in self.goals}
        for first_job, *later_jobs in self.jobs.values():
            fixed_paths.update(stage.path for stage in first_job.stage.dependencies)
            for stage in (stage for job in later_jobs for stage in job.stage.dependencies):
                is_movable = stage.path in self._pending and stage.path not in fixed_paths
                if is_movable and stage.is_prefetchable:
                    self._deferred[stage.path] = self._pending[stage.path]
        for stage_class, jobs in list(self.jobs.items()):
            kept_jobs = [job for job in jobs if job.stage.path not in self._deferred]
            self.jobs[stage_class] = [self._attach_deferred_jobs(job) for job in kept_jobs]
            if not kept_jobs:
                del self.jobs[stage_class]

    def _attach_deferred_jobs(self, job: Job) -> Job:
        paths = [stage.path for stage in job.stage.dependencies if stage.path in self._deferred]
        deferred_jobs = [self._attach_deferred_jobs(self._deferred[path]) for path in paths]
        return job._replace(deferred_jobs=tuple(deferred_jobs))


def run_jobs(task_name: str, jobs: Iterable[Job]) -> None:
    """Run independent `jobs` in order, but last those that another worker has locked.

    While one job runs, the downloads of the others' deferred jobs proceed in the background.

    Raises:
        PipelineError: Some images are unreadable. The other jobs still run, so all are listed.
    """
    remaining = list(jobs)
    image_errors = []
    while remaining:
        unlocked = (job for job in remaining if job.is_collective or not is_locked(job.stage.path))
        job = next(unlocked, remaining[0])
        remaining.remove(job)
        try:
            _run_job(task_name, job, remaining)
        except BadImagesError as error:
            image_errors.append(str(error))
        except KeyboardInterrupt:
            if multiprocessing.parent_process():  # a Luigi worker, whose parent reports it
                os._exit(SIGINT_EXIT_CODE)
            raise
    if image_errors:
        raise PipelineError("\n".join(dict.fromkeys(image_errors)))


def _run_job(task_name: str, job: Job, later_jobs: Sequence[Job] = ()) -> None:
    for deferred_job in job.deferred_jobs:
        _run_job(task_name, deferred_job)
    with (
        trace_span(job.stage.kind, label=job.stage.label),
        prefetch_in_background(_list_prefetch_calls(later_jobs)),
    ):
        if job.run():
            log.info("%s wrote %s", task_name, format_path(job.stage.path))


def _list_prefetch_calls(jobs: Sequence[Job]) -> list[PrefetchCall]:
    deferred_jobs = [deferred_job for job in jobs for deferred_job in job.deferred_jobs]
    stages = dict.fromkeys(job.stage for job in deferred_jobs if not job.is_complete)
    return [call for stage in stages for call in stage.list_prefetch_calls()]
