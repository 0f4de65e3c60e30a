"""Dispatch to the reader of a table's file format, by suffix."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vqaflow.pipeline.data.tables.column_names import ColumnOverrides
from vqaflow.pipeline.data.tables.columns import (
    describe_columns,
    is_header,
    resolve_columns,
)
from vqaflow.pipeline.data.tables.delimited import read_delimited_rows
from vqaflow.pipeline.data.tables.headers import find_header
from vqaflow.pipeline.data.tables.json_files import (
    read_json_lines_rows,
    read_json_rows,
    scan_json_keys,
)
from vqaflow.pipeline.data.tables.parquet import read_parquet_column_names, read_parquet_rows
from vqaflow.pipeline.data.tables.parquet_images import is_parquet
from vqaflow.pipeline.data.tables.rows import HEADER_SEARCH_ROWS, Header, LeadingRows, TableRow
from vqaflow.pipeline.data.tables.xlsx import read_xlsx_rows
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.fingerprints import ContentHasher

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES, ".xlsx", ".parquet")
POSITIONS_HINT = (
    ", or without a header by position from 1, as in --columns image=1,question=2,answer=3"
)


class _HeaderSearch:
    """Finds a file's header, and records the rejected candidates for the error message."""

    def __init__(self, path: Path, overrides: ColumnOverrides) -> None:
        self._path = path
        self._overrides = overrides
        self._has_header = False
        self._rejected_rows: list[Sequence[str]] = []

    def find_header(self, parses: Sequence[LeadingRows]) -> Header | None:
        """Return the header of a sheet or text file. See `headers.find_header`."""
        header = find_header(parses, self._overrides)
        if header is None:
            self._rejected_rows += [row for rows in zip(*parses, strict=True) for row in rows]
        else:
            self._has_header = True
        return header

    def select_columns(self, column_names: Sequence[str]) -> list[str]:
        """Return the names of the columns that may have a role, or [] if they form no header."""
        if not is_header(column_names, self._overrides):
            self._rejected_rows.append(column_names)
            return []
        try:
            columns = resolve_columns(column_names, self._overrides)
        except ValueError as error:
            raise PipelineError(f"{self._path}: {error}.") from error
        indices = {*columns.used, *columns.group_candidates, *columns.split_candidates}
        return [column_names[index] for index in sorted(indices)]

    def require_header(self) -> None:
        """Raise `PipelineError` if non-empty rows were searched and none was a header."""
        if self._has_header or not any(any(row) for row in self._rejected_rows):
            return
        widest_row = max(self._rejected_rows, key=lambda row: sum(map(bool, row)))
        positions_hint = "" if is_parquet(self._path) else POSITIONS_HINT
        raise PipelineError(
            f"{self._path} has no header with the columns image, question, answer in its first "
            f"{HEADER_SEARCH_ROWS} rows. {describe_columns(widest_row)}{positions_hint}."
        )


def read_rows(path: Path, overrides: ColumnOverrides, hasher: ContentHasher) -> Iterator[TableRow]:
    """Yield the data rows of a table file. `hasher` caches the hashes of embedded images.

    Raises:
        PipelineError: The suffix is unsupported, or the file is corrupt or has no header.
    """
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise PipelineError(
            f"{path} is not a table. Use a file with one of the suffixes "
            f"{', '.join(TABLE_SUFFIXES)}."
        )
    search = _HeaderSearch(path, overrides)
    if suffix == ".json":
        yield from read_json_rows(path)
    elif suffix in JSON_SUFFIXES:
        yield from read_json_lines_rows(path)
    elif suffix == ".parquet":
        yield from read_parquet_rows(path, search.select_columns, hasher)
    elif suffix == ".xlsx":
        yield from read_xlsx_rows(path, search.find_header)
    else:
        yield from read_delimited_rows(path, search.find_header)
    search.require_header()


def has_question_header(
    path: Path, overrides: ColumnOverrides, accept_headerless: bool = False
) -> bool:
    """Return whether the file has an image and a question column, reading only its start.

    A table without a header row qualifies only with `accept_headerless`.

    Raises:
        PipelineError: The file is unreadable.
    """
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return is_header(scan_json_keys(path), overrides)
    if suffix == ".parquet":
        return is_header(read_parquet_column_names(path), overrides)
    read_file_rows = read_xlsx_rows if suffix == ".xlsx" else read_delimited_rows
    headers: list[Header | None] = []
    # `append` returns None, which means "no header", so the reader stops after the leading rows.
    list(read_file_rows(path, lambda parses: headers.append(find_header(parses, overrides))))
    return any(header and (header.row_number or accept_headerless) for header in headers)


def get_all_column_names(path: Path, row: TableRow) -> Sequence[str]:
    """Return all column names of the row's table. A Parquet row has only the selected ones."""
    return read_parquet_column_names(path) if is_parquet(path) else row.column_names


def has_typed_cells(path: Path) -> bool:
    """Return whether the file's format distinguishes the number 7 from the string "7"."""
    return path.suffix.lower() in (*JSON_SUFFIXES, ".parquet")
