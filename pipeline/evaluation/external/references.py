"""Reads the annotated questions that predictions are scored against. No image is read."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqaflow.pipeline.data.datasets.examples import (
    build_annotations,
    build_examples,
    build_questions,
)
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver, ResolvedImage
from vqaflow.pipeline.data.datasets.table_groups import build_image_groups
from vqaflow.pipeline.data.formats.annotation_files import parse_annotation_file
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.tables.column_names import ColumnOverrides
from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.data.tables.readers import TABLE_SUFFIXES, has_question_header
from vqaflow.pipeline.data.tables.table import Table, read_table
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import ZipContainer, read_file
from vqaflow.pipeline.io.fingerprints import ContentHasher, hash_content

TABLE_RULE = "caseless"


@dataclass(frozen=True, kw_only=True)
class References:
    """Q annotated questions, with whatever identifies them."""

    annotations: Annotations
    questions: Questions | None = None  # a benchmark's annotations file has no question text
    image_keys: np.ndarray | None = None  # [Q], equal for questions about the same image
    group_keys: np.ndarray | None = None  # [Q]; None if each image is a group
    # The questions that the source has and that are not scored, because they have no answer.
    unlabeled_ids: frozenset[str] = frozenset()
    allows_extra_predictions: bool = False  # whether the source is known to omit questions
    has_sequential_ids: bool = False  # whether the ids are indices, for lack of an id column


class _NameResolver(ImageResolver):
    """Identifies an image by its name in the table, so that the files need not be present."""

    def resolve_table(self, table: Table) -> list[ResolvedImage]:
        images = []
        for entry in table.entries:
            if isinstance(entry.image, str):
                name_hash = hash_content(entry.image.encode())
                images.append(ResolvedImage(entry.image, name_hash, self.directory, None))
            else:
                images.append(self._resolve_embedded_image(entry.image))
        return images


def read_references(path: Path, columns: str | None = None) -> References:
    """Read a benchmark's annotations (JSON, or a zip file with it) or a custom table.

    Args:
        path: The file.
        columns: The value of --columns, which implies a custom table.

    Raises:
        PipelineError: The file is invalid, or has no answers.
    """
    if not path.is_file():
        raise PipelineError(f"--annotations {path} is not a file. Check its path.")
    try:
        overrides = {"split": ""} | parse_column_overrides(columns or "")
    except ValueError as error:
        raise PipelineError(f"--columns {columns}: {error}") from error
    suffix = path.suffix.lower()
    if columns or (suffix in TABLE_SUFFIXES and suffix != ".json"):
        return _read_table_references(path, overrides)
    try:
        annotations, image_keys, allows_extra = parse_annotation_file(_read_json(path), str(path))
    except PipelineError:
        if suffix == ".json" and has_question_header(path, overrides):
            return _read_table_references(path, overrides)
        raise
    return References(
        annotations=annotations, image_keys=image_keys, allows_extra_predictions=allows_extra
    )


def _read_table_references(path: Path, overrides: ColumnOverrides) -> References:
    hasher = ContentHasher(None)
    table = read_table(path, overrides, hasher)
    examples = build_examples([table], _NameResolver(path.parent, hasher))
    labeled_examples = [example for example in examples if example.is_labeled]
    groups = build_image_groups(examples, hasher, find_near_duplicates=False)
    questions = build_questions(labeled_examples, groups.get_key)
    return References(
        annotations=build_annotations(labeled_examples, TABLE_RULE),
        questions=questions,
        image_keys=questions.image_keys,
        group_keys=questions.groups,
        unlabeled_ids=frozenset(str(example.id) for example in examples if not example.is_labeled),
        has_sequential_ids=any(entry.id is None for entry in table.entries),
    )


def _read_json(path: Path) -> bytes:
    """Return the content of a JSON file, or of the only JSON member of a zip file."""
    if not zipfile.is_zipfile(path):
        return read_file(path)
    archive = ZipContainer(path)
    names = [name for name in archive.members if name.endswith(".json") and name[0] != "."]
    if len(names) != 1:
        raise PipelineError(
            f"{path} contains {len(names)} JSON files, but exactly one is expected. "
            "Unzip it and pass the annotations file."
        )
    return archive.read(names[0])
