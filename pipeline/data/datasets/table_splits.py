"""Selects the examples that a run uses from each split of a table data set."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from vqaflow.pipeline.data import splitting
from vqaflow.pipeline.data.datasets import label_splits
from vqaflow.pipeline.data.datasets.examples import TableExample
from vqaflow.pipeline.data.datasets.image_resolver import ResolvedImage
from vqaflow.pipeline.data.grouping.groups import ImageGroups
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.schema import DataSettings

UNLABELED_SPLIT = "unlabeled"  # the training table's rows without an answer, for --distill


@dataclass(eq=False)
class TableSplits:
    """Applies the automatic split, excludes scored questions from training, and subsamples."""

    settings: DataSettings
    table_examples: Mapping[str, list[TableExample]]  # by the split of their table
    paths: Mapping[str, Path]  # a table of each of those splits, for error messages
    labeled_splits: Collection[str]  # the splits that have answers
    has_automatic_split: bool  # whether the val split is taken from the train table
    groups: ImageGroups
    base_keys: set[int]  # the groups that --from-model or --use-model was trained on
    _examples: dict[str, list[TableExample]] = field(default_factory=dict, init=False)
    _images: dict[str, dict[str, ResolvedImage]] = field(default_factory=dict, init=False)

    def get_examples(self, split: str) -> list[TableExample]:
        """Return the examples that the run uses from the split (memoized)."""
        if split not in self._examples:
            self._examples[split] = self._select_examples(split)
        return self._examples[split]

    def get_images(self, split: str) -> dict[str, ResolvedImage]:
        """Return the split's distinct images by name, in table order (memoized)."""
        if split not in self._images:
            images: dict[str, ResolvedImage] = {}
            for example in self.get_examples(split):
                images.setdefault(example.image.name, example.image)
            self._images[split] = images
        return self._images[split]

    def list_used_images(self) -> list[ResolvedImage]:
        """Return the distinct images of all splits that the run uses."""
        images: dict[str, ResolvedImage] = {}
        for split in self.settings.splits:
            images |= self.get_images(split)
        return list(images.values())

    def get_hashes(self, *splits: str) -> set[int]:
        """Return the content hashes of the images of `splits`."""
        return {image.content_hash for split in splits for image in self.get_images(split).values()}

    def get_training_hashes(self) -> set[int]:
        """Return the content hashes of the images that the run trains on."""
        return self.get_hashes(*self.settings.image_train_splits)

    def find_questions(self, split: str, keys: Collection[int]) -> np.ndarray:
        """Return the [Q] mask of the split's questions whose group is among `keys`."""
        examples = self.get_examples(split)
        return np.array([self.groups.get_key(example.image_hash) in keys for example in examples])

    def count_excluded_questions(self) -> int:
        """Return the number of training questions that are excluded because they are scored."""
        return sum(
            len(self._assigned_examples[split]) - len(self._exclude_scored_examples(split))
            for split in self.settings.train_splits
        )

    @cached_property
    def _assigned_examples(self) -> dict[str, list[TableExample]]:
        """The examples of each split after the automatic split."""
        assigned = {split: self._drop_unlabeled(split) for split in self.table_examples}
        if not self.has_automatic_split:
            return assigned
        arguments = assigned["train"], self.groups.get_key, self.base_keys
        if not self.settings.image_train_splits:
            return assigned | {"val": splitting.select_unseen_examples(*arguments)}
        train_examples, val_examples = label_splits.split_train_val(*arguments, self.paths["train"])
        return assigned | {"train": train_examples, "val": val_examples}

    def _drop_unlabeled(self, split: str) -> list[TableExample]:
        """Return a table split's examples, without unlabeled ones unless it is only predicted."""
        if split not in self.labeled_splits:
            return self.table_examples[split]
        examples = [example for example in self.table_examples[split] if example.is_labeled]
        if not examples:
            raise PipelineError(
                f"{self.paths[split]}: no row of the split {split} has an answer. Add answers, or "
                "assign those rows to the split test, which needs none."
            )
        return examples

    def _exclude_scored_examples(self, train_split: str) -> list[TableExample]:
        """Return a training split's examples without those that an evaluation split scores."""
        scored_splits = set(self.labeled_splits) - {"train", *self.settings.train_splits}
        scored_examples = [
            example
            for split, examples in self._assigned_examples.items()
            if split in scored_splits
            for example in examples
        ]
        train_examples = label_splits.exclude_scored_groups(
            self._assigned_examples[train_split], scored_examples, self.groups.get_key
        )
        return splitting.exclude_scored_examples(train_examples, scored_examples)

    def _select_unlabeled_examples(self) -> list[TableExample]:
        """Return the training table's unlabeled examples, outside the other splits' groups."""
        other_splits = self._assigned_examples.keys() - {*self.settings.train_splits}
        other_keys = {
            self.groups.get_key(example.image_hash)
            for split in other_splits
            for example in self._assigned_examples[split]
        }
        examples = [
            example
            for example in self.table_examples["train"]
            if not example.is_labeled and self.groups.get_key(example.image_hash) not in other_keys
        ]
        if not examples:
            raise PipelineError(
                "--distill needs rows without an answer, about images that are not scored, and "
                f"{self.paths['train']} has none. Add rows with an image, a question and an empty "
                "answer."
            )
        return examples

    def _select_examples(self, split: str) -> list[TableExample]:
        """Exclude scored questions from a training split, and then apply --max-images."""
        if split == UNLABELED_SPLIT:
            examples = self._select_unlabeled_examples()
        elif split in self.settings.image_train_splits:
            examples = self._exclude_scored_examples(split)
        else:
            examples = self._assigned_examples[split]
        if not examples:
            raise PipelineError(
                f"Every question of {self.paths.get(split) or self.paths['train']} is also scored, "
                "so no training question remains. Provide only one table, which is then split by "
                "image."
            )
        max_images = self.settings.max_images
        return splitting.sample_examples(examples, max_images) if max_images else examples
