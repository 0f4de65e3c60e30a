"""Distributes the rows of tables among the splits that their split column names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vqaflow.pipeline.data.tables.entries import TableEntry
from vqaflow.pipeline.data.tables.table import Table


def apply_split_columns(tables_by_split: Mapping[str, Sequence[Table]]) -> dict[str, list[Table]]:
    """Return the tables by split, with each table that has a split column divided by its values.

    A val or test table whose rows all name one split keeps its role: the column then tells where
    the rows came from, as in a part of an official train split that the user holds out.
    """
    result: dict[str, list[Table]] = {}
    divided_paths: set[Path] = set()  # two flags may name one file
    for file_split, tables in tables_by_split.items():
        for table in tables:
            parts = _split_table(table, file_split) if table.split_column else {}
            if not parts or (len(parts) == 1 and file_split != "train"):
                result.setdefault(file_split, []).append(table)
            elif table.path not in divided_paths:
                divided_paths.add(table.path)
                for split, part in parts.items():
                    result.setdefault(split, []).append(part)
    return result


def _split_table(table: Table, default_split: str) -> dict[str, Table]:
    entries_by_split: dict[str, list[TableEntry]] = {}
    for entry in table.entries:
        entries_by_split.setdefault(entry.split or default_split, []).append(entry)
    return {split: replace(table, entries=entries) for split, entries in entries_by_split.items()}
