"""Conversion of a table's rows to its questions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any

from vqaflow.pipeline.data.tables import label_columns
from vqaflow.pipeline.data.tables.cells import RowError, extract_texts
from vqaflow.pipeline.data.tables.column_names import ColumnOverrides, match_override
from vqaflow.pipeline.data.tables.columns import (
    OPTIONAL_ROLES,
    ColumnIndices,
    describe_columns,
    resolve_columns,
)
from vqaflow.pipeline.data.tables.entries import (
    MissingColumnError,
    TableEntry,
    is_blank_or_repeated_header,
    pad_row,
    parse_entries,
)
from vqaflow.pipeline.data.tables.option_answers import (
    resolve_inline_options,
    resolve_option_answers,
)
from vqaflow.pipeline.data.tables.printed_lists import PrintedList, parse_printed_list
from vqaflow.pipeline.data.tables.readers import get_all_column_names
from vqaflow.pipeline.data.tables.rows import MAX_ROWS, EmbeddedImage, TableRow
from vqaflow.pipeline.errors import PipelineError

OPTION_LETTERS = frozenset("ABCDEF")


@dataclass
class Table:
    """The questions of one table, in row order."""

    path: Path
    entries: list[TableEntry] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # the names of the columns that were read
    has_explicit_ids: bool = False  # whether the ids come from an explicit question id column
    text_only_row_count: int = 0  # the count of skipped conversations without an image
    group_column: str | None = None  # the source of the entries' `group`
    split_column: str | None = None  # the source of the entries' `split`
    notes: list[str] = field(default_factory=list)  # sentences for the data check


class TableParser:
    """Converts the rows of one table to entries, and then interprets its whole columns."""

    def __init__(
        self,
        path: Path,
        overrides: ColumnOverrides,
        require_answers: bool,
        is_typed: bool,
        embed_image: Callable[[str], EmbeddedImage],
    ) -> None:
        self._table = Table(path)
        self._overrides = overrides
        self._require_answers = require_answers
        self._is_typed = is_typed
        self._embed_image = embed_image
        # JSON records can differ in their keys.
        self._get_columns = lru_cache(maxsize=256)(self._register_columns)
        self._first_row: TableRow | None = None
        self._has_answer_column = False
        self._missing_roles = [role for role in OPTIONAL_ROLES if overrides.get(role)]
        self._choice_column_names: dict[str, None] = {}  # an ordered set, with the answer columns
        self._group_cells: dict[str, dict[int, Any]] = {}
        self._split_cells: dict[str, dict[int, Any]] = {}

    def parse_rows(self, rows: Iterable[TableRow]) -> Table:
        """Return the table of `rows`. Raise `PipelineError` if it is invalid."""
        table = self._table
        for row in rows:
            try:
                self._add_row(row)
            except MissingColumnError as error:
                raise self._make_missing_column_error(row, str(error)) from None
            except (ValueError, RecursionError) as error:
                raise _make_row_error(table.path, row.row_number, error) from error
        self._require_columns()
        try:
            _expand_printed_lists(table.entries)
            self._resolve_options()
            self._assign_splits()
            self._assign_groups()
        except RowError as error:
            raise _make_row_error(table.path, error.row_number, error) from error
        if self._require_answers and not any(entry.answers for entry in table.entries):
            raise PipelineError(
                f"{table.path}, row {table.entries[0].row}: it has no answer, and neither has any "
                "other row. Fill in the answers, or choose their column with --columns answer=NAME."
            )
        return table

    def _register_columns(self, column_names: tuple[str, ...]) -> ColumnIndices:
        table = self._table
        columns = resolve_columns(column_names, self._overrides)
        if not table.columns:
            table.columns = [column_names[index].strip() for index in columns.used]
        table.has_explicit_ids |= columns.has_explicit_ids
        self._has_answer_column |= bool(columns.answers) or columns.conversation is not None
        self._missing_roles = [
            role
            for role in self._missing_roles
            if not match_override(self._overrides[role], column_names)
        ]
        if columns.choices:
            indices = columns.answers + columns.choices
            self._choice_column_names |= dict.fromkeys(column_names[index] for index in indices)
        return columns

    def _add_row(self, row: TableRow) -> None:
        if row.row_number > MAX_ROWS:
            raise ValueError(f"the limit is {MAX_ROWS:,} rows. Split the table")
        if is_blank_or_repeated_header(row):
            return
        columns = self._get_columns(row.column_names)
        if len(row.cells) != len(row.column_names):
            needs_answer_cell = self._require_answers and columns.answers
            row = pad_row(row, min(columns.answers) + 1 if needs_answer_cell else 0)
        entries = parse_entries(row, columns, self._is_typed, self._embed_image)
        if not entries:
            self._table.text_only_row_count += 1
            return
        self._table.entries += entries
        self._first_row = self._first_row or row
        for index in columns.group_candidates:
            _record_cell(self._group_cells, row, index)
        for index in columns.split_candidates:
            _record_cell(self._split_cells, row, index)

    def _require_columns(self) -> None:
        """Raise `PipelineError` if there are no entries, or no row has a required column."""
        if self._first_row is None:
            raise PipelineError(
                f"{self._table.path} has no questions about images. Add rows below a header with "
                "the columns image, question, answer."
            )
        if self._missing_roles:
            name = self._overrides[self._missing_roles[0]]
            raise self._make_missing_column_error(self._first_row, name)
        if self._require_answers and not self._has_answer_column:
            raise self._make_missing_column_error(self._first_row, "answer")

    def _resolve_options(self) -> None:
        table = self._table
        answer_format = self._overrides.get("answer_format")
        if "choices" not in self._overrides and not _has_distinct_options(table.entries):
            if any(entry.choices for entry in table.entries):
                table.entries = [entry._replace(choices=()) for entry in table.entries]
                table.notes.append(
                    f"{table.path.name} is not read as multiple choice, because most rows have "
                    "one option or repeat the answer. Otherwise pass --columns choices=NAME."
                )
            table.entries = resolve_inline_options(table.entries, answer_format)
            if _has_only_letter_answers(table.entries):
                table.notes.append(
                    f"The answers of {table.path.name} are letters, and no options were found. If "
                    "the letters select options, pass --columns choices=NAME or choices=A+B+C."
                )
        elif self._choice_column_names:
            names = list(self._choice_column_names)
            table.entries = resolve_option_answers(table.entries, answer_format, names)

    def _assign_splits(self) -> None:
        table = self._table
        is_explicit = "split" in self._overrides
        column = label_columns.select_split_column(table.entries, self._split_cells, is_explicit)
        if column:
            table.split_column = column.name
            self._store_column("split", column)

    def _assign_groups(self) -> None:
        table = self._table
        column: label_columns.LabelColumn | None
        if self._overrides.get("group"):
            column = label_columns.join_group_columns(table.entries, self._group_cells)
        else:
            column, notes = label_columns.select_group_column(table.entries, self._group_cells)
            table.notes += notes
        if column:
            table.group_column = column.name
            self._store_column("group", column)

    def _store_column(self, field_name: str, column: label_columns.LabelColumn) -> None:
        table = self._table
        table.columns.append(column.name)
        for index, value in enumerate(column.values):
            changes: dict[str, Any] = {field_name: value}
            table.entries[index] = table.entries[index]._replace(**changes)

    def _make_missing_column_error(self, row: TableRow, name: str) -> PipelineError:
        path = self._table.path
        hint = describe_columns(get_all_column_names(path, row))
        return _make_row_error(path, row.row_number, f"it has no {name} column. {hint}")


def _make_row_error(path: Path, row_number: int, cause: object) -> PipelineError:
    message = f"{path}, row {row_number}: {cause}"
    return PipelineError(message if message.endswith("=") else f"{message}.")  # keep a flag intact


def _record_cell(cells_by_column: dict[str, dict[int, Any]], row: TableRow, index: int) -> None:
    """Store a cell of a candidate column. An object, such as a scene graph, is never a label."""
    cells = cells_by_column.setdefault(row.column_names[index].strip(), {})
    if not isinstance(row.cells[index], dict):
        cells[row.row_number] = row.cells[index]


def _has_distinct_options(entries: list[TableEntry]) -> bool:
    """Return whether the option columns hold options, and not one label or annotators' answers."""
    valid_count = invalid_count = 0
    for entry in entries:
        if entry.choices:
            repeats_answer = any(entry.choices.count(answer) > 1 for answer in entry.answers)
            if repeats_answer or len(entry.choices) == 1:
                invalid_count += 1
            else:
                valid_count += 1
    return valid_count > invalid_count


def _has_only_letter_answers(entries: list[TableEntry]) -> bool:
    """Return whether the answers of the open questions are A and B, and at most C to F besides."""
    answers: set[str] = set()
    for entry in entries:
        if not entry.choices:
            answers.update(entry.answers)
            if not answers <= OPTION_LETTERS:
                return False
    return {"A", "B"} <= answers


def _expand_printed_lists(entries: list[TableEntry]) -> None:
    """Replace each answer such as "['red', 'pink']" with the answers that it lists."""
    for index, printed_list in _find_printed_lists(entries).items():
        entry = entries[index]
        try:
            answers = extract_texts(printed_list.items, "answer")
        except ValueError as error:
            raise RowError(entry.row, str(error)) from error
        entries[index] = entry._replace(answers=tuple(map(intern, answers)))


def _find_printed_lists(entries: list[TableEntry]) -> dict[int, PrintedList]:
    """Return the answers that are printed lists, by entry index.

    "[1, 2]" could be a single answer, so it is a list only if some list of the table has quoted
    items, or if all answers are lists.
    """
    lists = {}
    for index, entry in enumerate(entries):
        if len(entry.answers) == 1 and entry.answers[0][0] in "[(":
            if entry.answers[0] in entry.choices:
                continue
            printed_list = parse_printed_list(entry.answers[0])
            if printed_list is not None:
                lists[index] = printed_list
    labeled_count = sum(bool(entry.answers) for entry in entries)
    if len(lists) == labeled_count and any(len(value.items) > 1 for value in lists.values()):
        return lists
    if any(value.has_quoted_items for value in lists.values()):
        return lists
    return {}
