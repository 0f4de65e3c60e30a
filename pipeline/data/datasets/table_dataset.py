"""The base class of data sets that consist of (image, question, answer) rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from vqaflow.pipeline.data.datasets import table_notes
from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.examples import build_annotations, build_questions
from vqaflow.pipeline.data.datasets.image_index import Checksums, ImageIndex
from vqaflow.pipeline.data.datasets.image_resolver import (
    ImageResolver,
    build_image_index,
)
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.label_examples import build_split_examples
from vqaflow.pipeline.data.datasets.question_types import find_repeated_types
from vqaflow.pipeline.data.datasets.sources import (
    LocalSource,
    Locator,
    SourceFile,
    require_data_directory,
)
from vqaflow.pipeline.data.datasets.split_column import apply_split_columns
from vqaflow.pipeline.data.datasets.table_groups import build_image_groups
from vqaflow.pipeline.data.datasets.table_splits import UNLABELED_SPLIT, TableSplits
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.tables.table import Table, build_table
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.fingerprints import compute_fingerprint, hash_content
from vqaflow.pipeline.settings.schema import DataSettings

AUTOMATIC_SPLIT_FRACTIONS = {"train": "about four fifths", "val": "about a fifth"}


class TableSettings(DataSettings, frozen=True):
    """Base class for a `TableDataset`'s settings. Its defaults suit a few hundred rows or more."""

    presets = {
        "detector": "siglip",
        "min_word_count": 1,
        "min_answer_count": 1,
        "small": {
            "model": "mcan",
            "max_words": 256,
            "batch_size": 32,
            "dropout": 0.1,
            "blend": True,
            "vlm": "auto",
        },
    }

    near_duplicates: Literal["group", "ignore"] = Field(
        default="group",
        description="whether resized, cropped or re-encoded copies of an image form one group",
    )


class TableDataset(Dataset):
    """A data set of rows that refer to the images in one directory.

    A subclass sets `splits` and implements `rows`. Cache keys depend on the contents of the rows
    and images. If there is no val split, the test split is scored if it has answers; otherwise
    about a fifth of the training groups become the val split. A question without an answer is left
    out of a split that is trained on or scored.

    Attributes:
        folder: The directory that contains the images.
        unused_files: Table files that were found and not read, for the data check.
        label_tables: The tables of `vqaflow label`, whose answers override those of the others.
    """

    Settings: ClassVar[type[DataSettings]] = TableSettings
    title = "a table data set"
    splits: tuple[str, ...] = ("train",)
    reads_tables = True
    rule = "caseless"
    tokenizer_style = "whole"
    unused_files: Sequence[Path] = ()
    label_tables: Sequence[Table] = ()

    def __init__(self, locator: Locator, base_model_hashes: Collection[int] = ()) -> None:
        self.locator = locator  # the overridable methods below read `self.settings`
        self.folder = self.find_data_directory()
        self._resolver = ImageResolver(self.folder, locator.hasher)
        self._file_tables = self.read_tables()
        if locator.settings.training_data == "optional" and not self._has_training_labels():
            settings = locator.settings.model_copy(update={"training_data": "absent"})
            self.locator = locator = replace(locator, settings=settings)
        self._tables = self._select_tables()
        self._table_examples = build_split_examples(self._tables, self.label_tables, self._resolver)

        settings = locator.settings
        test_replaces_val = self._can_test_replace_val()
        if test_replaces_val and "eval_split" not in settings.model_fields_set:
            settings = settings.model_copy(update={"eval_split": "test"})
        self._has_automatic_split = (
            "train" in self._tables
            and "val" not in self._tables
            and (not test_replaces_val or "val" in settings.splits)
        )
        implied_splits = ["train", "val"] if "train" in self._tables else []
        self.splits = tuple(dict.fromkeys([*implied_splits, *self._tables]))
        super().__init__(replace(locator, settings=settings), base_model_hashes)

    def rows(self, split: str) -> Iterable[Mapping[str, Any]]:
        """Return the split's rows.

        A row has the keys `image` (a path within `folder`), `question`, and `answer` (one answer
        or a list of answers).
        """
        raise NotImplementedError

    def find_data_directory(self) -> Path:
        """Return the directory of the images: --data-dir, or else the working directory."""
        directory = self.settings.data_dir or Path.cwd()
        require_data_directory(directory)
        return directory

    def read_tables(self) -> dict[str, list[Table]]:
        """Return the tables of each split that the run needs."""
        tables = {}
        for split in self.select_splits_to_read(self.splits):
            title = f"{type(self).__name__}.rows({split!r})"
            table = build_table(
                title, self.rows(split), {}, require_answers=self.needs_answers(split)
            )
            tables[split] = [table]
        return tables

    def select_splits_to_read(self, available_splits: Collection[str]) -> list[str]:
        """Return all `available_splits`, or with --use-model only the one to predict.

        With --use-model the training data may no longer exist, so it is only a fallback.
        """
        settings = self.settings
        if settings.image_train_splits:
            return list(available_splits)
        fallbacks = ["train"] if "eval_split" in settings.model_fields_set else ["test", "train"]
        for split in (settings.eval_split, *fallbacks, *available_splits):
            if split in available_splits:
                return [split]
        return []

    def needs_answers(self, split: str) -> bool:
        """Return whether the split is trained on or validates, and so must have answers."""
        settings = self.settings
        return split in ("val", *settings.train_splits) and settings.requires_training_data

    @property
    def name(self) -> str:
        return self.folder.name

    def has_answers(self, split: str) -> bool:
        """Return whether the split needs answers, or at least half of its questions have one."""
        if split == UNLABELED_SPLIT:
            return False
        table_split = self._get_table_split(split)
        question_count = len(self._table_examples[table_split])
        return (
            self.needs_answers(split)
            or table_split in self.settings.image_train_splits
            or 2 * self._unlabeled_counts[table_split] <= question_count
        )

    def get_question_file(self, split: str) -> SourceFile:
        path = self._tables[self._get_table_split(split)][0].path
        return SourceFile(LocalSource(path.parent, self.locator.hasher), path.name)

    def get_annotation_file(self, split: str) -> SourceFile:
        return self.get_question_file(split)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        return [ImageSource(LocalSource(self.folder, self.locator.hasher))]

    def read_questions(self, split: str) -> Questions:
        return build_questions(self._selection.get_examples(split), self._selection.groups.get_key)

    def read_annotations(self, split: str) -> Annotations:
        examples = self._selection.get_examples(split)
        return build_annotations(examples, self.rule, self._repeated_types)

    def build_training_groups(self) -> TrainingGroups:
        record = self._selection.groups.build_record(self._selection.get_training_hashes())
        return TrainingGroups.merge([self.base_groups, record])

    def find_base_questions(self, split: str) -> np.ndarray:
        return self._selection.find_questions(split, self._selection.base_keys)

    def find_seen_questions(self, split: str) -> np.ndarray:
        selection = self._selection
        training_keys = map(selection.groups.get_key, selection.get_training_hashes())
        return selection.find_questions(split, selection.base_keys.union(training_keys))

    def list_image_names(self, split: str) -> list[str]:
        """Return the names in table order, so that file names and layout affect no result."""
        return list(self._selection.get_images(split))

    def hash_questions(self, split: str) -> str:
        """Return a fingerprint of the parsed questions, which ignores the table's file format."""
        rows: list[list[object]] = []
        for example in self._selection.get_examples(split):
            rows.append([example.id, example.image.name, example.image_hash, example.question])
            group_key = self._selection.groups.get_key(example.image_hash)
            if group_key != example.image_hash or example.choices:
                rows[-1] += [group_key, example.choices]
        return compute_fingerprint(rows)

    def hash_annotations(self, split: str) -> str:
        examples = self._selection.get_examples(split)
        answers = [example.answers for example in examples]
        types = [self._repeated_types.get(example.question) for example in examples]
        return compute_fingerprint({"answers": answers, "types": types} if any(types) else answers)

    def hash_images(self, split: str) -> str:
        self._require_images(split)
        images = self._selection.get_images(split).values()
        return compute_fingerprint(
            [(image.name, image.content_hash if image.member else None) for image in images]
        )

    def get_image_locations(self, split: str) -> list[str]:
        images = self._selection.get_images(split).values()
        return [compute_fingerprint([(str(image.container), image.member) for image in images])]

    def get_image_checksums(self, split: str) -> Checksums:
        images = self._selection.get_images(split).values()
        hash_by_name = {image.name: image.content_hash for image in images if image.member}
        return Checksums(hash_content, hash_by_name)

    def fetch_images(self, split: str) -> ImageIndex:
        self._require_images(split)
        return self.index_local_images(split, self.list_image_names(split))

    def index_local_images(self, split: str, names: Sequence[str]) -> ImageIndex:
        images = self._selection.get_images(split)
        return build_image_index([images[name] for name in dict.fromkeys(names)])

    def describe_source(self, split: str) -> str:
        tables = self._tables[self._get_table_split(split)]
        files = format_items([self._make_relative_path(table.path) for table in tables], 3)
        description = f"{files} ({', '.join(tables[0].columns)})"
        if self._has_automatic_split and split in AUTOMATIC_SPLIT_FRACTIONS:
            return f"{AUTOMATIC_SPLIT_FRACTIONS[split]} of {description}"
        return description

    def list_notes(self) -> list[str]:
        settings = self.settings
        file_tables = list(chain(*self._file_tables.values()))
        images = self._selection.list_used_images()
        notes = self._describe_unused_data()
        notes += dict.fromkeys(note for table in file_tables for note in table.notes)
        notes.append(table_notes.describe_text_only_rows(file_tables))
        notes.append(
            table_notes.describe_excluded_questions(self._selection.count_excluded_questions())
        )
        group_column = self._tables[self._get_table_split(settings.eval_split)][0].group_column
        notes += table_notes.describe_groups(self._selection, group_column)
        if not settings.features:
            notes.append(table_notes.describe_missing_images(images, self.folder))
        elif self._has_automatic_split:
            notes.append(table_notes.describe_images_split_by_name(images))
        examples = chain(*map(self._selection.get_examples, settings.splits))
        notes.append(table_notes.describe_conflicts(examples, file_tables))
        return [note for note in notes if note]

    def _describe_unused_data(self) -> list[str | None]:
        """Return the notes on the files, splits and unlabeled questions that the run leaves out."""
        used_splits = set(map(self._get_table_split, self.settings.splits))
        used_paths = {table.path for split in used_splits for table in self._tables[split]}
        notes: list[str | None] = []
        unused_paths = []
        for split, tables in self._tables.items():
            unused_paths += [table.path for table in tables if table.path not in used_paths]
            question_count = len(self._table_examples[split])
            if split not in used_splits and any(table.path in used_paths for table in tables):
                notes.append(table_notes.describe_unused_rows(split, question_count))
            notes.append(
                table_notes.describe_unlabeled_questions(
                    split,
                    self._unlabeled_counts[split],
                    question_count,
                    is_labeled_split=self.has_answers(split),
                )
            )
        paths = dict.fromkeys(map(self._make_relative_path, (*unused_paths, *self.unused_files)))
        return [table_notes.describe_unused_files(list(paths)), *notes]

    def _has_training_labels(self) -> bool:
        """Return whether every training split has answers about two or more images."""
        tables = apply_split_columns(self._file_tables)
        for split in self.settings.train_splits:
            entries = chain.from_iterable(table.entries for table in tables.get(split, ()))
            if len({entry.image for entry in entries if entry.answers}) < 2:
                return False
        return True

    def _select_tables(self) -> dict[str, list[Table]]:
        """Return the tables of each split that the run needs, as any split column assigns them."""
        tables = apply_split_columns(self._file_tables)
        if "train" in self._file_tables and "train" not in tables and self.needs_answers("train"):
            table = self._file_tables["train"][0]
            raise PipelineError(
                f"{table.path}: no row has the value train in the column {table.split_column}. "
                "Add training rows, or ignore the column by passing --columns split="
            )
        return {split: tables[split] for split in self.select_splits_to_read(tables)}

    def _can_test_replace_val(self) -> bool:
        """Return whether there is no val table, and the test table can be evaluated instead."""
        if "val" in self._tables or "test" not in self._tables:
            return False
        return not self.settings.image_train_splits or self.has_answers("test")

    def _get_table_split(self, split: str) -> str:
        """Return the split whose tables contain `split`: "train" for an automatic val split."""
        return split if split in self._tables else "train"

    @cached_property
    def _unlabeled_counts(self) -> dict[str, int]:
        """The number of questions without an answer, by split."""
        return {
            split: sum(not example.is_labeled for example in examples)
            for split, examples in self._table_examples.items()
        }

    @cached_property
    def _repeated_types(self) -> dict[str, str]:
        """The question types that are whole questions, which all splits share."""
        examples = chain(*self._table_examples.values())
        return find_repeated_types((example.image_hash, example.question) for example in examples)

    @cached_property
    def _selection(self) -> TableSplits:
        """The examples that the run uses. Building it searches all images for near-duplicates."""
        groups = build_image_groups(
            chain(*self._table_examples.values()),
            self.locator.hasher,
            find_near_duplicates=getattr(self.settings, "near_duplicates", "group") == "group",
        )
        return TableSplits(
            self.settings,
            self._table_examples,
            paths={split: tables[0].path for split, tables in self._tables.items()},
            labeled_splits=list(filter(self.has_answers, self.splits)),
            has_automatic_split=self._has_automatic_split,
            groups=groups,
            base_keys=groups.find_trained_keys(self.base_model_hashes, self.base_groups),
        )

    def _require_images(self, split: str) -> None:
        """Raise `PipelineError` if an image is missing, or with --skip-bad-images if all are.

        The error lists the bad images of all splits, so that one run reports them all.
        """
        members = [image.member for image in self._selection.get_images(split).values()]
        is_usable = any(members) if self.settings.skip_bad_images else all(members)
        if not is_usable:
            raise self._resolver.make_missing_images_error(self._selection.list_used_images())

    def _make_relative_path(self, path: Path) -> Path:
        """Return `path` relative to the data directory, if it is inside it."""
        return path.relative_to(self.folder) if path.is_relative_to(self.folder) else path
