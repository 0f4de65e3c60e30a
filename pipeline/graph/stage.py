"""The base class of every stage: one declaration of its inputs, cache key and writer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from vqaflow.pipeline.cache.artifact import Artifact
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.prefetching import PrefetchCall
from vqaflow.pipeline.graph.preflight import Preflight

STAGE_CLASSES: list[type["Stage"]] = []  # in order of definition, so upstream stages come first


class Stage(ABC):
    """A step of the pipeline. An instance writes one artifact of one plan.

    The Luigi tasks, the in-process runner, preflight, leases and `vqaflow status` are all derived
    from these declarations. A stage's module is imported for scheduling, so it imports torch and
    other slow libraries only inside `write` and `check_requirements`.
    """

    kind: ClassVar[str]  # the artifact type, and its directory in the work directory
    description: ClassVar[str]  # the label of its duration in the report
    priority: ClassVar[int] = 0  # cheap stages go first, so that their errors appear early
    is_deterministic: ClassVar[bool] = True  # False if writing again may give different content
    is_collective: ClassVar[bool] = False  # under torchrun, every process calls `write`
    is_data: ClassVar[bool] = False  # outdated, and not merely superseded, when data files change

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            STAGE_CLASSES.append(cls)

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @classmethod
    def get(cls, plan: Plan, *arguments: Any) -> Self:
        """Return the one instance for `plan` and `arguments`, so its key is computed once."""
        if (cls, arguments) not in plan.stage_cache:
            plan.stage_cache[cls, arguments] = cls(plan, *arguments)
        return plan.stage_cache[cls, arguments]

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence["Stage"]:
        """Return the instances to run when a user names this stage."""
        return [cls.get(plan) for plan in plans]

    @property
    @abstractmethod
    def label(self) -> str:
        """The prefix of the artifact's file name."""

    @abstractmethod
    def make_key(self) -> Mapping[str, Any]:
        """Return, as JSON values, every setting and file hash that affects the artifact."""

    def get_inputs(self) -> Mapping[str, "Stage"]:
        """Return the upstream stages whose fingerprints are part of this stage's, by name."""
        return {}

    def get_prerequisites(self) -> Sequence["Stage"]:
        """Return further stages that must run first, but are not part of the fingerprint."""
        return ()

    def get_extras(self) -> Mapping[str, Any]:
        """Return the optional content that the file must have. See `Artifact.extras`."""
        return {}

    @abstractmethod
    def write(self, output_path: Path, *, force: bool) -> None:
        """Create an HDF5 file at `output_path`. With `force`, reuse no earlier artifact's rows."""

    def join_writer(self, partial_path: Path, *, force: bool) -> None:  # noqa: B027
        """Contribute to the partial file that another process is writing. By default, wait."""

    def validate(self) -> None:  # noqa: B027
        """Raise during scheduling if this stage is pending and cannot run."""

    def check_requirements(self, preflight: Preflight) -> None:  # noqa: B027
        """Declare the downloads, disk space and dry runs that this pending stage needs."""

    @property
    def is_prefetchable(self) -> bool:
        """Whether `write` may wait for long downloads, which can overlap an earlier job."""
        return False

    def list_prefetch_calls(self) -> Sequence[PrefetchCall]:
        """Return functions that download what `write` needs. Used if `is_prefetchable` is true."""
        return ()

    def list_used_paths(self) -> list[Path]:
        """Return the paths that `vqaflow clean` must keep while a command needs this stage."""
        return [self.path]

    @cached_property
    def inputs(self) -> Mapping[str, "Stage"]:
        return self.get_inputs()

    @cached_property
    def dependencies(self) -> list["Stage"]:
        return [*self.inputs.values(), *self.get_prerequisites()]

    @cached_property
    def artifact(self) -> Artifact:
        key = self.make_key()
        return Artifact(
            self.kind,
            str(self.plan.work_dir / self.kind / f"{self.label}-{{fingerprint}}.h5"),
            key,
            {name: stage.artifact for name, stage in self.inputs.items()},
            self.get_extras(),
            self.is_deterministic,
        )

    @property
    def path(self) -> Path:
        return self.artifact.path


class SplitStage(Stage):
    """A stage with one artifact for each split."""

    is_shared: ClassVar[bool] = False  # True if it depends on the split alone, and on no model

    def __init__(self, plan: Plan, split: Split) -> None:
        super().__init__(plan)
        self.split = split

    @classmethod
    def get(cls, plan: Plan, *arguments: Any) -> Self:
        """Return the one instance for `plan` and a split."""
        [split] = arguments
        if cls.is_shared:
            return split.stage_cache.setdefault(cls, cls(plan, split))
        return super().get(plan, split)

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return [cls.get(plan, split) for plan in plans for split in plan.splits.values()]

    @property
    def label(self) -> str:
        return self.split.label


def iter_closure(goals: Iterable[Stage]) -> Iterator[Stage]:
    """Yield `goals` and all the stages that they depend on, each once."""
    visited: set[Stage] = set()
    stack = list(goals)
    while stack:
        stage = stack.pop()
        if stage not in visited:
            visited.add(stage)
            stack += stage.dependencies
            yield stage
