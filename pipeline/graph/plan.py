"""One model's run: its settings and its opened data set. Imports no torch."""

import gc
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.answers.rules import OFFICIAL_RULES
from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.sources import Locator
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.provenance import IMPORTED, read_provenance
from vqaflow.pipeline.inference.model_file import read_training_images
from vqaflow.pipeline.inference.model_file.training_groups import read_training_groups
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.settings.components import DATASETS
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.schema import DataSettings, Settings
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT


@dataclass(frozen=True, eq=False)
class Split:
    """One split of a data set, shared by all the plans of a command that use the same data."""

    name: str
    dataset: Dataset
    stage_cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # see `Stage.get`

    @property
    def label(self) -> str:
        """The prefix of the split's file names, such as "vqa2-train"."""
        return f"{self.dataset.label}-{self.name}"

    @property
    def has_answers(self) -> bool:
        return self.dataset.has_answers(self.name)


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings and the data from which every stage derives its artifact."""

    settings: Settings
    splits: Mapping[str, Split]  # the training splits, then the evaluation split
    stage_cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # see `Stage.get`

    @property
    def work_dir(self) -> Path:
        return self.settings.runtime.work_dir

    @property
    def train_splits(self) -> list[Split]:
        return [self.splits[name] for name in self.settings.data.image_train_splits]

    @property
    def eval_split(self) -> Split:
        return self.splits[self.settings.data.eval_split]

    @property
    def dataset(self) -> Dataset:
        return self.eval_split.dataset

    @property
    def locator(self) -> Locator:
        return self.dataset.locator

    @property
    def rule(self) -> str | None:
        """The value of --rule, or None if that is the data set's default."""
        rule = self.settings.data.rule
        return None if rule == self.dataset.rule else rule

    @property
    def class_rule(self) -> str | None:
        """`rule` if it changes which spellings form one class. VQA's two rules share a model."""
        return None if self.rule in OFFICIAL_RULES and not self.dataset.rule else self.rule

    @property
    def is_zero_shot(self) -> bool:
        """Whether the VLM answers alone. Any training splits only calibrate it."""
        return self.settings.model.model == ZERO_SHOT

    @property
    def is_training(self) -> bool:
        """Whether the run trains a network: false with --use-model and --model zero-shot."""
        return self.settings.data.use_model is None and not self.is_zero_shot

    @property
    def may_use_vlm(self) -> bool:
        """Whether --vlm names a model, or is `auto` and there are images for it to read."""
        vlm = self.settings.vlm.vlm
        return vlm != "none" and not (vlm == "auto" and self.settings.data.features)

    @property
    def is_distilling(self) -> bool:
        """Whether the run trains a student with --distill."""
        return self.is_training and self.settings.vlm.distill

    @property
    def model_label(self) -> str:
        return get_component_label(self.settings.model.model)

    @property
    def result_label(self) -> str:
        """The prefix of the file names of predictions and scores, such as "mlin-val"."""
        return f"{self.model_label}-{self.eval_split.name}"

    @cached_property
    def encoder_name(self) -> "EncoderName":
        """The image encoder behind the features. With --features, the one that those files name."""
        if self.is_zero_shot:
            return EncoderName("vlm", self.settings.vlm.vlm)
        detector = self.settings.detector
        name, weights = get_component_label(detector.detector), detector.detector_weights
        if source := self.settings.data.features:
            provenance = read_provenance(source) or {}
            stored_settings = json.loads(provenance.get("detector_settings", "{}"))
            name = provenance.get("detector", IMPORTED)
            weights = stored_settings.get("detector_weights", "")
        return EncoderName(name, redact_url(weights))


@dataclass(frozen=True)
class EncoderName:
    """An image encoder and its weights, which are "" if it has none or they are unknown."""

    name: str
    weights: str

    def __str__(self) -> str:
        return f"{self.name} ({self.weights})" if self.weights else self.name


def make_plans(runs: Sequence[Settings]) -> list[Plan]:
    """Return a plan for each of `runs`. Runs on the same data share one scan of its files."""
    splits_by_data: dict[str, dict[str, Split]] = {}
    # Runs on the same data must score the same split, so one network makes training data required.
    trained_data = {repr(run.data) for run in runs if run.model.model != ZERO_SHOT}
    plans = []
    for settings in runs:
        data = settings.data
        if repr(data) not in trained_data:
            data = data.model_copy(update={"training_data": "optional"})
        base_model = settings.data.use_model or settings.training.from_model
        arguments = data, settings.runtime.work_dir, base_model
        key = repr(arguments)
        if key not in splits_by_data:
            splits_by_data[key] = _open_splits(*arguments)
        splits = splits_by_data[key]
        # The data set may have chosen settings itself, such as the evaluation split.
        data_settings = next(iter(splits.values())).dataset.settings
        plans.append(Plan(settings.model_copy(update={"data": data_settings}), splits))
    return plans


def _open_splits(data: DataSettings, work_dir: Path, base_model: Path | None) -> dict[str, Split]:
    dataset_class = DATASETS.load(data.dataset)
    trained_hashes = read_training_images(base_model, work_dir) if base_model else None
    locator = Locator(data, work_dir / "downloads", ContentHasher(work_dir / ".content-ids"))
    with _disable_garbage_collection():
        dataset = dataset_class(locator, () if trained_hashes is None else trained_hashes.tolist())
    if base_model:
        dataset.base_groups = read_training_groups(base_model)
    for name in dataset.settings.splits:
        if name not in dataset.splits:
            raise PipelineError(
                f"The data set {dataset.label} has no split {name}. Choose --train-splits and "
                f"--eval-split from {', '.join(dataset.splits)}."
            )
    for name in dataset.settings.image_train_splits:
        if not dataset.has_answers(name):
            raise PipelineError(
                f"--train-splits {name}: that split has no answers to train on. Choose another."
            )
    return {name: Split(name, dataset) for name in dataset.settings.splits}


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would rescan the millions of objects of a large table."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
