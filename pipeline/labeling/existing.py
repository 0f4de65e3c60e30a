"""Reads the labels that the user's other tables already have, with the splits of training."""

from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.data.datasets.custom import CustomSettings
from vqaflow.pipeline.data.datasets.examples import TableExample
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver
from vqaflow.pipeline.data.datasets.label_examples import build_split_examples, read_label_tables
from vqaflow.pipeline.data.datasets.label_splits import split_user_examples
from vqaflow.pipeline.data.datasets.split_column import apply_split_columns
from vqaflow.pipeline.data.datasets.table_groups import build_image_groups
from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.data.labels.table import find_label_tables
from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.data.tables.discovery import find_tables
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.io.fingerprints import ContentHasher


class ExistingLabels(NamedTuple):
    """The rows of the tables that labeling never changes."""

    labels: Sequence[Label] = ()  # with each example's majority answer, or "" if it has none
    has_scored_table: bool = False  # if so, no further image is drawn for scoring
    predicted_images: Collection[str] = ()  # of a test table that is neither trained on nor scored


def read_existing_labels(table_path: Path, data: CustomSettings, work_dir: Path) -> ExistingLabels:
    """Read every table that --dataset custom finds next to `table_path`, except that one."""
    directory = table_path.parent
    hasher = ContentHasher(work_dir / ".content-ids")
    columns = parse_column_overrides(data.columns or "")
    other_paths = [path for path in find_label_tables(directory) if path != table_path]
    paths_by_split, _ = find_tables(
        directory, data.table_overrides, columns, work_dir, label_paths=[table_path, *other_paths]
    )
    tables = {
        split: [read_table(path, columns, hasher, require_answers=False) for path in paths]
        for split, paths in paths_by_split.items()
    }
    examples = build_split_examples(
        {"train": []} | apply_split_columns(tables),
        read_label_tables(other_paths),
        ImageResolver(directory, hasher),
    )
    train_examples = examples.pop("train")
    test_examples = examples.get("test", [])
    is_test_scored = 2 * sum(e.is_labeled for e in test_examples) >= len(test_examples)
    predicted_examples = [] if is_test_scored else examples.pop("test")
    scored_examples = list(chain(*examples.values()))
    has_scored_table = bool(scored_examples)
    if not has_scored_table:
        labeled = [example for example in train_examples if example.is_labeled]
        groups = build_image_groups(
            labeled, hasher, find_near_duplicates=data.near_duplicates == "group"
        )
        _, val_examples = split_user_examples(labeled, groups.get_key, (), table_path)
        scored_examples += [*val_examples, *(e for e in labeled if e.label_split == "val")]

    scored_hashes = {example.image_hash for example in scored_examples}
    labels = [
        _make_label(example, "val" if example.image_hash in scored_hashes else "train")
        for example in chain(train_examples, *examples.values())
    ]
    predicted_images = {example.image.member or "" for example in predicted_examples}
    return ExistingLabels(
        labels, has_scored_table, predicted_images - {label.image for label in labels}
    )


def _make_label(example: TableExample, split: str) -> Label:
    answers = example.answers
    answer = max(answers, key=answers.count, default="")
    return Label(example.image.member or example.image.name, example.question, answer, split=split)
