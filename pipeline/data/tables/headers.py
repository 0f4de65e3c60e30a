"""The search for a table's header, and the naming of the columns of a table without one."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from vqaflow.extract.config.base import IMAGE_SUFFIXES
from vqaflow.pipeline.data.tables.column_names import ColumnOverrides
from vqaflow.pipeline.data.tables.columns import is_header
from vqaflow.pipeline.data.tables.rows import Header, LeadingRows

QUESTION_END = re.compile("[?\uff1f\u061f]$")  # Latin, CJK and Arabic question marks
IMAGE_FILE_END = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})$", re.IGNORECASE)
DIGIT = re.compile(r"\d")


def find_header(parses: Sequence[LeadingRows], overrides: ColumnOverrides) -> Header | None:
    """Return the header of a table, or None if its columns cannot be identified.

    Args:
        parses: The table's leading rows, once for each possible delimiter.
        overrides: Column names or 1-based positions, by role.
    """
    positions = _list_positions(overrides)
    if not positions:
        return _find_named_header(parses, overrides) or _infer_header(parses)
    if header := _find_numeric_header(parses, overrides):
        return header
    if header := _find_named_header(parses, {}):
        names = [
            str(position) if position in positions else name
            for position, name in enumerate(header.column_names, 1)
        ]
        return header._replace(column_names=tuple(names))
    return _build_position_header(parses, positions)


def _list_positions(overrides: ColumnOverrides) -> list[int]:
    """Return all positions in `overrides`, or [] unless the image and the question have one."""
    if not all(_is_position(overrides.get(role, "")) for role in ("image", "question")):
        return []
    names = [name.strip() for override in overrides.values() for name in override.split("+")]
    return [int(name) for name in names if _is_position(name)]


def _is_position(name: str) -> bool:
    return name.isdecimal() and len(name) <= 4


def _find_named_header(parses: Sequence[LeadingRows], overrides: ColumnOverrides) -> Header | None:
    for row_number, rows in enumerate(zip(*parses, strict=True), 1):
        for parse_index, row in enumerate(rows):
            if is_header(row, overrides):
                return Header(parse_index, row_number, tuple(row))
    return None


def _find_numeric_header(
    parses: Sequence[LeadingRows], overrides: ColumnOverrides
) -> Header | None:
    """Return a first row such as 0,1,2, which pandas writes for unnamed columns."""
    for parse_index, rows in enumerate(parses):
        if rows and "".join(rows[0]).isdecimal() and is_header(rows[0], overrides):
            return Header(parse_index, 1, tuple(rows[0]))
    return None


def _infer_header(parses: Sequence[LeadingRows]) -> Header | None:
    """Name the columns by their content, if exactly one delimiter permits that."""
    headers = [
        Header(parse_index, 0, column_names)
        for parse_index, rows in enumerate(parses)
        if (column_names := _infer_column_names(_drop_blank_rows(rows)))
    ]
    return headers[0] if len(headers) == 1 else None


def _infer_column_names(rows: LeadingRows) -> tuple[str, ...] | None:
    """Return the roles of two or three columns: the image, the question and any answer.

    The image column has file names, or else is the first column and has ids. The first row must
    conform too, because it could be a header with unknown names.
    """
    column_count, _ = _measure_width(rows)
    columns = list(zip_longest(*rows, fillvalue=""))[:column_count]
    while columns and not "".join(columns[-1]).strip():  # each line ends with a delimiter
        columns.pop()
    question_indices = _find_matching_columns(columns, QUESTION_END)
    image_indices = _find_matching_columns(columns, IMAGE_FILE_END)
    if not image_indices:
        image_indices = _find_matching_columns(columns[:1], DIGIT)
    if len(columns) > 3 or len(question_indices) != 1 or len(image_indices) != 1:
        return None
    if question_indices == image_indices:
        return None
    role_by_index = {image_indices[0]: "image", question_indices[0]: "question"}
    return tuple(role_by_index.get(index, "answer") for index in range(len(columns)))


def _find_matching_columns(columns: Sequence[Sequence[str]], pattern: re.Pattern[str]) -> list[int]:
    """Return the indices of the columns in which the first cell and most cells have `pattern`."""
    indices = []
    for index, cells in enumerate(columns):
        matches = [bool(pattern.search(cell.rstrip())) for cell in cells]
        if matches[0] and sum(matches) > len(cells) / 2:
            indices.append(index)
    return indices


def _build_position_header(
    parses: Sequence[LeadingRows], positions: Sequence[int]
) -> Header | None:
    """Name the columns 1, 2, 3..., in the parse with the most rows of one sufficient width.

    The last position may exceed the width, as in a test table without the answer column.
    """
    min_width = max(2, sorted(positions)[-2])
    candidates = []
    for parse_index, rows in enumerate(parses):
        column_count, row_count = _measure_width(_drop_blank_rows(rows))
        if column_count >= min_width:
            candidates.append((row_count, column_count, parse_index))
    if not candidates or min(positions) < 1:
        return None
    _, column_count, parse_index = max(candidates)
    return Header(parse_index, 0, tuple(map(str, range(1, column_count + 1))))


def _drop_blank_rows(rows: LeadingRows) -> LeadingRows:
    return [row for row in rows if any(cell.strip() for cell in row)]


def _measure_width(rows: LeadingRows) -> tuple[int, int]:
    """Return the most frequent cell count of `rows`, and the number of rows that have it."""
    return Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
