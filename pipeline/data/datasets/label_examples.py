"""Merges the rows of label tables into the examples of a user's own tables."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from vqaflow.pipeline.data.datasets.examples import TableExample, build_examples
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver
from vqaflow.pipeline.data.labels.rows import parse_record, read_records
from vqaflow.pipeline.data.tables.table import Table, build_table

IGNORED_ROLES = {"choices": "", "split": "", "question_id": ""}


def read_label_tables(paths: Sequence[Path]) -> list[Table]:
    """Return the tables that have an answered row, from the least to the most recently labeled.

    Each entry has a `split`, but no table has a `split_column`, so none is divided by it.
    """
    tables: list[tuple[str, Table]] = []
    for path in paths:
        _, records = read_records(path)
        records = {row: record for row, record in records.items() if record["answer"].strip()}
        if not records:
            continue
        # The parser finds a group column that the user has added.
        table = build_table(str(path), records.values(), IGNORED_ROLES, require_answers=True)
        for index, (row, record) in enumerate(records.items()):
            label = parse_record(record)
            table.entries[index] = table.entries[index]._replace(
                row=row, answers=(label.answer,), split=label.split
            )
        tables.append((max(record.get("time", "") for record in records.values()), table))
    return [table for _, table in sorted(tables, key=lambda pair: pair[0])]


def build_split_examples(
    tables_by_split: Mapping[str, Sequence[Table]],
    label_tables: Sequence[Table],
    resolver: ImageResolver,
) -> dict[str, list[TableExample]]:
    """Return the examples of each split's tables, with the labels of `label_tables` applied.

    A label replaces the answers to the same question about the same image, in whichever split.
    Any other label is a new example with a `label_split`. It joins the val split if that is its
    split and has a table, and otherwise the train split, which `TableSplits` may divide further.
    """
    label_paths = {table.path for table in label_tables}
    examples_by_split = {
        split: build_examples([t for t in tables if t.path not in label_paths], resolver)
        for split, tables in tables_by_split.items()
    }
    if not label_tables:
        return examples_by_split

    labels = {
        example.key: example
        for table in label_tables
        for example in build_examples([table], resolver)
    }
    labeled_hashes = {label.image_hash for label in labels.values()}
    existing = list(chain(*examples_by_split.values()))
    applied_keys = set()
    for example in existing:
        if example.image_hash in labeled_hashes and example.key in labels:
            entry = labels[example.key].entries[-1]
            if not example.is_labeled:
                example.label_split = entry.split
            _replace_answers(example, entry.answers)
            applied_keys.add(example.key)

    new_examples = [label for key, label in labels.items() if key not in applied_keys]
    for example, id_ in zip(new_examples, _make_ids(existing, len(new_examples)), strict=True):
        example.id = id_
        example.label_split = example.entries[-1].split
        split = example.label_split if example.label_split in examples_by_split else "train"
        if split in examples_by_split:
            examples_by_split[split].append(example)
    return examples_by_split


def _replace_answers(example: TableExample, answers: tuple[str, ...]) -> None:
    """Give `example` only `answers`. It keeps its groups, and its options if they include them."""
    first, *others = example.entries
    choices = first.choices if set(answers) <= set(first.choices) else ()
    example.entries = [
        first._replace(answers=answers, choices=choices),
        *(entry._replace(answers=()) for entry in others),
    ]


def _make_ids(existing: Sequence[TableExample], count: int) -> Sequence[int | str]:
    """Return `count` question ids of the type that the `existing` examples use."""
    if any(isinstance(example.id, str) for example in existing):
        return [f"vqaflow-label-{index}" for index in range(count)]
    start = 1 + max((int(example.id or 0) for example in existing), default=-1)
    return range(start, start + count)
