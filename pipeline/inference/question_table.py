"""Reads a table of questions for a trained model, and builds the table of its answers."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from vqaflow.pipeline.data.answers.rules import RULES
from vqaflow.pipeline.data.datasets.examples import (
    build_annotations,
    build_examples,
    build_questions,
)
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver, build_image_index
from vqaflow.pipeline.data.datasets.table_groups import build_image_groups
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.data.tables.table import Table, build_table, read_table
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import Metrics
from vqaflow.pipeline.evaluation.metrics import compute_metrics
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.settings.schema import reject_url

if TYPE_CHECKING:
    from pandas import DataFrame

TableSource: TypeAlias = "str | os.PathLike[str] | DataFrame"


class QuestionTable:
    """A table of questions, parsed as in training.

    Rows that repeat a question about an image form one example, with one id and all their answers.

    Args:
        source: The path of a table file, or a DataFrame.
        data_dir: The directory of the images. The default is the table file's directory.
        columns: Column name overrides, as for --columns.
        rule: The scoring rule, as for --rule. The default is caseless.
        skip_bad_images: Whether a missing or corrupt image gets an empty answer, not an error.
        needs_answers: Whether a table without any answer is an error.
    """

    def __init__(
        self,
        source: TableSource,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        columns: str | None = None,
        rule: str | None = None,
        skip_bad_images: bool = False,
        needs_answers: bool = False,
    ) -> None:
        self.skip_bad_images = skip_bad_images
        self.rule = str(rule or "caseless")
        if self.rule not in RULES:
            raise PipelineError(f"--rule {rule} is unknown. Choose from {', '.join(RULES)}.")
        try:
            column_overrides = {"split": ""} | parse_column_overrides(columns or "")
        except ValueError as error:
            raise PipelineError(f"--columns {columns}: {error}") from error

        hasher = ContentHasher(None)
        self._frame_index = None
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            if not path.is_file():
                raise PipelineError(f"The table {path} is not a file. Check its path.")
            path = path.parent.resolve() / path.name
            table = read_table(path, column_overrides, hasher, require_answers=needs_answers)
            directory = table.path.parent
        else:
            records = _iter_records(source)
            table = build_table(
                "The DataFrame", records, column_overrides, require_answers=needs_answers
            )
            directory = _infer_image_directory(table)
            if len(source) == len(table.entries):
                self._frame_index = source.index
        if data_dir:
            try:
                reject_url(data_dir)
            except ValueError as error:
                raise PipelineError(f"--data-dir {redact_url(str(data_dir))}: {error}") from error
            directory = Path(data_dir).expanduser().resolve()

        self._resolver = ImageResolver(directory, hasher)
        self._example_indices: list[int] = []  # by table row; `build_examples` fills it
        self._examples = build_examples([table], self._resolver, self._example_indices)
        self._original_questions = build_questions(self._examples)
        # Files with identical content all take the first one's name, and so are encoded once.
        self._images_by_hash: dict[Any, Any] = {}
        image_names = []
        for example in self._examples:
            image = self._images_by_hash.setdefault(example.image.content_hash, example.image)
            image_names.append(image.name)
        self.questions = replace(self._original_questions, image_names=image_names)

    def index_images(self) -> ImageIndex:
        """Return an index of the distinct images.

        Raises:
            PipelineError: An image is missing, or with `skip_bad_images`, all of them are.
        """
        images = list(self._images_by_hash.values())
        exists = [bool(image.member) for image in images]
        can_proceed = any(exists) if self.skip_bad_images else all(exists)
        if not can_proceed:
            raise self._resolver.make_missing_images_error(images)
        return build_image_index(images)

    def build_results(
        self,
        predictions: Predictions,
        answer_vocabulary: list[str],
        training_images: Collection[int],
        training_groups: TrainingGroups,
    ) -> tuple["DataFrame", Metrics | None]:
        """Return a result row for each table row, and the metrics of the rows that have answers.

        The frame's `attrs["doubts"]` counts the questions for each reason to abstain.

        Args:
            predictions: The model's answers to `questions`.
            answer_vocabulary: The model's answers, by class index.
            training_images: The content hashes of the model's training images.
            training_groups: The signatures and group labels of those images.
        """
        from pandas import DataFrame

        frame = DataFrame(predictions.to_columns(self._original_questions))
        metrics = None
        is_labeled = np.array([bool(example.answers) for example in self._examples])
        if is_labeled.any():
            assert predictions.skipped is not None
            assert predictions.probabilities is not None
            annotations = build_annotations(list(compress(self._examples, is_labeled)), self.rule)
            image_keys = self._original_questions.image_keys[is_labeled]
            groups = build_image_groups(self._examples, ContentHasher(None))
            group_keys = np.array(list(map(groups.get_key, image_keys.tolist())), np.uint64)
            trained_keys = groups.find_trained_keys(
                list(map(int, training_images)), training_groups
            )
            accuracy, metrics = compute_metrics(
                annotations,
                list(compress(predictions.answers, is_labeled)),
                self.rule,
                answer_key=answer_vocabulary,
                skipped=predictions.skipped[is_labeled],
                image_keys=image_keys,
                group_keys=group_keys,
                probabilities=predictions.probabilities[is_labeled],
                sure=predictions.is_sure[is_labeled],
                seen=np.isin(group_keys, np.array(list(trained_keys), np.uint64)),
            )
            scores = DataFrame(annotations.to_columns(accuracy), index=frame.index[is_labeled])
            frame = frame.join(scores)
        frame = frame.iloc[self._example_indices].reset_index(drop=True)
        frame.attrs["doubts"] = json.loads(predictions.doubts or "{}")
        if self._frame_index is not None:
            frame = frame.set_axis(self._frame_index)
        return frame, metrics


def _iter_records(frame: "DataFrame") -> Iterator[Mapping[Any, Any]]:
    """Iterate over the rows, restoring integer columns that a missing value turned into floats."""
    return iter(frame.convert_dtypes().to_dict("records"))


def _infer_image_directory(table: Table) -> Path:
    """Return the images' common parent if all paths are absolute, or else the current directory."""
    paths = [str(entry.image) for entry in table.entries]
    if not all(map(os.path.isabs, paths)):
        return Path.cwd()
    parents = {os.path.dirname(path) for path in paths}
    # A missing image is searched for below the result, which must not be a distant ancestor.
    if len(parents) > 1 and not all(map(os.path.isfile, paths)):
        return Path.cwd()
    return Path(os.path.commonpath(list(parents)))
