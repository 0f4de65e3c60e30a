"""Selection of a table's group column and split column, by their names and their values.

Names such as `subject` and `set` have other meanings too, so a column that --columns does not
name is only a candidate until its values confirm the role.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.tables.cells import RowError, extract_texts
from vqaflow.pipeline.data.tables.column_names import normalize_name
from vqaflow.pipeline.data.tables.columns import (
    GROUP_CATEGORY_PATTERN,
    GROUP_NAME_PATTERNS,
    PERSON_PATTERN,
    SPLIT_NAME_PATTERNS,
)
from vqaflow.pipeline.data.tables.entries import TableEntry
from vqaflow.pipeline.data.tables.rows import EmbeddedImage
from vqaflow.pipeline.data.tables.split_names import parse_split_value

# A column such as `scene` with fewer distinct values holds categories, and not identifiers.
MIN_NUMBERED_GROUPS = 5  # if every value has a digit
MIN_NAMED_GROUPS = 10
INTEGRAL_FLOAT = re.compile(r"\d+\.0")  # pandas writes 7 as 7.0 in a column with an empty cell

CellsByColumn = Mapping[str, Mapping[int, Any]]  # column name -> row number -> cell


class LabelColumn(NamedTuple):
    """The selected column, with a value for each entry of the table."""

    name: str
    values: Sequence[str | None]


def select_split_column(
    entries: Sequence[TableEntry], candidates: CellsByColumn, is_explicit: bool
) -> LabelColumn | None:
    """Return the column that assigns `entries` to splits, with "train", "val" or "test" values.

    A candidate is ignored if it is blank, or if neither its name nor any value denotes a split.

    Raises:
        RowError: A cell of the split column is blank or names no split.
    """
    for name in _sort_by_priority(candidates, SPLIT_NAME_PATTERNS):
        texts = _convert_cells(entries, candidates[name])
        splits = [parse_split_value(text) if text else None for text in texts]
        has_split_name = any(texts) and re.fullmatch(SPLIT_NAME_PATTERNS[0], normalize_name(name))
        if not (is_explicit or has_split_name or any(splits)):
            continue
        if None in splits:
            index = splits.index(None)
            raise RowError(
                entries[index].row,
                f"the split column {name} has the value {(texts[index] or '')[:40]!r}, which is "
                "not train, val or test. Correct it, or ignore the column with --columns split=",
            )
        return LabelColumn(name, splits)
    return None


def join_group_columns(entries: Sequence[TableEntry], columns: CellsByColumn) -> LabelColumn:
    """Return the groups that --columns specifies: one for each combination of the `columns`.

    Raises:
        RowError: Every cell is blank or invalid.
    """
    name = "+".join(columns)
    rows = zip(*(_convert_cells(entries, cells) for cells in columns.values()), strict=True)
    values = ["/".join(text or "" for text in texts) if any(texts) else None for texts in rows]
    if not any(values):
        raise RowError(
            entries[0].row,
            f"the group column {name} has no text or number in any row. Choose another column",
        )
    return LabelColumn(name, values)


def select_group_column(
    entries: Sequence[TableEntry], candidates: CellsByColumn
) -> tuple[LabelColumn | None, list[str]]:
    """Return the first candidate that identifies groups, and a note on each one before it."""
    notes: list[str] = []
    for name in _sort_by_priority(candidates, GROUP_NAME_PATTERNS):
        column = LabelColumn(name, _convert_cells(entries, candidates[name]))
        if not any(column.values):
            continue
        reason = _explain_invalid_groups(entries, column)
        if reason is None:
            return column, notes
        notes.append(
            f"The column {name} is not used as a group, because {reason}. To keep its rows in one "
            f"split, pass --columns group={name}."
        )
    return None, notes


def _explain_invalid_groups(entries: Sequence[TableEntry], column: LabelColumn) -> str | None:
    """Return why the column's values are not identifiers of groups, or None if they are."""
    name = normalize_name(column.name)
    if re.fullmatch(PERSON_PATTERN, name):
        return None
    counts = Counter(filter(None, column.values))
    if len(counts) == 1:
        return "it has one value"
    if not re.fullmatch(GROUP_CATEGORY_PATTERN, name):
        return None
    are_numbered = all(re.search(r"\d", value) for value in counts)
    if len(counts) < (MIN_NUMBERED_GROUPS if are_numbered else MIN_NAMED_GROUPS):
        return f"it has only {len(counts)} values"

    pairs = [(entry, value) for entry, value in zip(entries, column.values, strict=True) if value]
    answer_values = {
        value for entry, value in pairs if fold_case(value) in map(fold_case, entry.answers)
    }
    if not are_numbered and len(answer_values) > len(counts) / 2:
        return "its values are answers"
    image_count = len({entry.image for entry, _ in pairs})
    if len({(entry.image, value) for entry, value in pairs}) > 1.1 * image_count:
        return "it varies between the rows of an image"
    return None


def _sort_by_priority(candidates: CellsByColumn, patterns: Sequence[str]) -> list[str]:
    """Return the candidates' names, ordered by the first of `patterns` that each one matches."""

    def list_mismatches(name: str) -> list[bool]:
        return [not re.fullmatch(pattern, normalize_name(name)) for pattern in patterns]

    return sorted(candidates, key=list_mismatches)


def _convert_cells(entries: Sequence[TableEntry], cells: Mapping[int, Any]) -> list[str | None]:
    """Return the text of each entry's cell, or None if the cell is blank or not a single text."""
    return [_convert_cell(cells.get(entry.row)) for entry in entries]


def _convert_cell(cell: Any) -> str | None:
    if isinstance(cell, EmbeddedImage):  # such as the bytes of a video
        return f"{cell.content_hash:016x}"
    try:
        [text] = extract_texts(cell, "group")
    except (ValueError, RecursionError):
        return None
    return text.removesuffix(".0") if INTEGRAL_FLOAT.fullmatch(text) else text
