"""The base classes of the Luigi tasks, whose dependencies are derived from the stages."""

import argparse
import os
import socket
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar
from uuid import uuid4

import luigi
from luigi.task_register import Register
from pydantic_core import to_jsonable_python

from vqaflow.pipeline.cache.leases import FileLease
from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.luigi.config import configure_luigi
from vqaflow.pipeline.graph.luigi.parameters import SettingParameter, add_setting_parameters
from vqaflow.pipeline.graph.plan import Plan, make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.schedule import Job, Schedule, run_jobs
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.settings.fields import FIELDS
from vqaflow.pipeline.settings.flags import format_flag

_task_classes: dict[type[Stage], type["StageTask"]] = {}  # the task that runs each stage


class UncachedRegister(Register):
    """Disables Luigi's instance cache, which would keep an old scan of the user's files."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return type.__call__(cls, *args, **kwargs)


class Preflight(luigi.Task):
    """Checks what a command's pending jobs need. It runs once, before every other task."""

    command_id = luigi.Parameter()
    schedule: Schedule
    has_passed = False

    def complete(self) -> bool:
        return self.has_passed

    def run(self) -> None:
        self.schedule.run_preflight()
        self.has_passed = True


class StageTask(luigi.Task, metaclass=UncachedRegister):
    """A task that takes every setting as a flag and runs the pending jobs of its `stages`.

    The task that a user names is the root. It builds the command's `Schedule` when it is
    constructed, because Luigi would report an error during its own scheduling as a traceback, and
    might start other work first. Upstream tasks share that schedule.
    """

    stages: ClassVar[Sequence[type[Stage]]] = ()  # each is run by the first task that lists it
    forces_upstream: ClassVar[bool] = False

    config = SettingParameter("a TOML file of settings; flags override it")
    force = luigi.BoolParameter(description="rerun this stage, which makes later ones stale")
    # Each worker on a luigid has separate tasks, and workers divide the work through file locks.
    # A killed worker's lock is free at once, while luigid would hold its task for 16 minutes.
    process_id = luigi.Parameter(
        default=f"{socket.gethostname()}-{os.getpid()}", description=argparse.SUPPRESS
    )
    # The settings of custom components, when the task is constructed from Python.
    custom_settings = luigi.DictParameter(default={}, description=argparse.SUPPRESS)
    # Set on upstream tasks only. Flags alone would not tell luigid that two schedules differ.
    schedule_id = luigi.Parameter(default="", description=argparse.SUPPRESS)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for stage_class in cls.stages:
            _task_classes.setdefault(stage_class, cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if custom_names := kwargs.keys() - dict(self.get_params()).keys():
            custom_settings = {name: kwargs.pop(name) for name in custom_names}
            kwargs["custom_settings"] = to_jsonable_python(custom_settings)
        super().__init__(*args, **kwargs)
        self.lease: FileLease | None = None
        if not self.is_root:
            return
        configure_luigi()
        self.forced_at = time.time_ns() if self.force else 0
        self.schedule = Schedule(
            self.list_goals(), forced_at=self.forced_at, force_upstream=self.forces_upstream
        )
        self.preflight = Preflight(command_id=uuid4().hex)
        self.preflight.schedule = self.schedule
        for stage_class in self.schedule.jobs:
            self._reject_task_scoped_flags(_task_classes[stage_class])

    def list_goals(self) -> Sequence[Stage]:
        """Return the stages to bring up to date when this task is the root."""
        return [goal for stage in self.stages for goal in stage.list_goals(self.plans)]

    def show_results(self) -> None:
        """Publish and print the results. Called on the root task only."""

    @cached_property
    def plans(self) -> list[Plan]:
        """One plan for each model that --model names."""
        return make_plans(resolve_settings(self.flags, self.config))

    @property
    def flags(self) -> dict[str, Any]:
        """The settings by name, with None for those that were not provided."""
        names = [name for name, item in self.get_params() if isinstance(item, SettingParameter)]
        names.remove("config")
        return {name: getattr(self, name) for name in names} | dict(self.custom_settings)

    @property
    def is_root(self) -> bool:
        return not self.schedule_id

    @property
    def jobs(self) -> list[Job]:
        """The pending jobs that this task runs, in order."""
        return [
            job
            for stage_class, jobs in self.schedule.jobs.items()
            if _task_classes[stage_class] is type(self)
            for job in jobs
        ]

    def requires(self) -> list[luigi.Task]:
        stage_classes = self.schedule.list_upstream_classes(job.stage for job in self.jobs)
        if self.is_root:  # its goals may belong to other tasks
            stage_classes += self.schedule.jobs
        task_classes = dict.fromkeys(_task_classes[stage_class] for stage_class in stage_classes)
        tasks = [self._make_upstream_task(cls) for cls in task_classes if cls is not type(self)]
        return [*tasks, self.preflight] if self.schedule.jobs else tasks

    @property
    def priority(self) -> int:
        return max((job.stage.priority for job in self.jobs), default=0)

    def output(self) -> list[luigi.LocalTarget]:
        stages = self.schedule.goals if self.is_root else [job.stage for job in self.jobs]
        return [luigi.LocalTarget(path) for path in dict.fromkeys(s.path for s in stages)]

    def complete(self) -> bool:
        if self.is_root:
            return all(Job(goal, self.forced_at).is_complete for goal in self.schedule.goals)
        return all(job.is_complete for job in self.jobs)

    def run(self) -> None:
        # One task may run several stage classes, of which the later depend on the earlier.
        for stage_class, jobs in self.schedule.jobs.items():
            if _task_classes[stage_class] is type(self):
                run_jobs(self.task_family, jobs)
        self.show_results_if_root()

    def show_results_if_root(self) -> None:
        """Call `show_results` on the root task, in the main process of a group."""
        if self.is_root and DistributedContext.from_environment().is_main:
            self.show_results()

    def _make_upstream_task(self, task_class: type["StageTask"]) -> "StageTask":
        # The preflight task's id is unique to the command, so luigid never skips a forced task.
        task = self.clone(task_class, force=False, schedule_id=self.preflight.command_id)
        task.schedule, task.preflight = self.schedule, self.preflight
        return task

    def _reject_task_scoped_flags(self, task_class: type["StageTask"]) -> None:
        """Raise for a flag such as --TrainModel-epochs: all stages must agree on the settings."""
        task_name = task_class.get_task_family()
        for name, parameter in task_class.get_params():
            if not isinstance(parameter, SettingParameter):
                continue
            if parameter.task_value(task_name, name) not in (None, getattr(self, name)):
                raise PipelineError(
                    f"The setting {name} is set for {task_name} alone, but all stages share their "
                    f"settings: use {format_flag(name)} or --config."
                )


class GoalTask(StageTask):
    """A root task that always runs, to show its results, and whose --force reruns every stage."""

    forces_upstream = True
    has_run = False

    def complete(self) -> bool:
        return self.has_run

    def run(self) -> None:
        super().run()
        self.has_run = True


def _acquire_lease(task: StageTask) -> None:
    task.lease = task.schedule.acquire_lease(compute_fingerprint(task.process_id))


def _release_lease_on_success(task: StageTask) -> None:
    if task.lease:
        task.lease.release(command_continues=not task.is_root)


def _release_lease_on_failure(task: StageTask, _error: BaseException) -> None:
    if task.lease:
        task.lease.release(command_continues=False)


def _report_cached_task(task: StageTask) -> None:
    if task.is_root:
        for path in dict.fromkeys(goal.path for goal in task.schedule.goals):
            log.info("%s is up to date: %s", task.task_family, format_path(path))
    task.show_results_if_root()


def _report_killed_task(task: luigi.Task, _message: str) -> None:
    log.error(
        "error: %s was killed, possibly for lack of memory. Run again to resume.",
        task.task_family,
    )


add_setting_parameters(StageTask, FIELDS)
StageTask.event_handler(luigi.Event.START)(_acquire_lease)
StageTask.event_handler(luigi.Event.SUCCESS)(_release_lease_on_success)
StageTask.event_handler(luigi.Event.FAILURE)(_release_lease_on_failure)
StageTask.event_handler(luigi.Event.DEPENDENCY_PRESENT)(_report_cached_task)
StageTask.event_handler(luigi.Event.PROCESS_FAILURE)(_report_killed_task)
Preflight.event_handler(luigi.Event.PROCESS_FAILURE)(_report_killed_task)
