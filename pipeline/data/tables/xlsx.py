"""The reader for Excel workbooks. pandas is unsuitable: it reads a cell that displays 007 as 7."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path
from typing import IO, Any

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.data.tables.rows import HEADER_SEARCH_ROWS, Header, HeaderFinder, TableRow
from vqaflow.pipeline.data.tables.xlsx_cells import format_cell
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import open_zip

MAX_XLSX_BYTES = 500_000_000  # decompressed
MAX_XLSX_ROWS = 1_048_576  # Excel's limit
MERGE_CELL_TAG = re.compile(rb'mergeCell\s+ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
FORMULA_TAG = re.compile(rb"<(\w+:)?f[ >]")
SCAN_CHUNK_BYTES = 1 << 20
SCAN_OVERLAP_BYTES = 100  # a tag can span two chunks

MergedRanges = dict[int, dict[int, int]]  # first row number -> column index -> last row number


def read_xlsx_rows(path: Path, find_header: HeaderFinder) -> Iterator[TableRow]:
    """Yield the data rows of the only sheet that has a header with data below it, if any.

    Raises:
        PipelineError: The workbook is corrupt, exceeds a size limit, or has several such sheets.
    """
    try:
        _check_decompressed_size(path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            yield from _read_workbook(path, file, find_header)
    except (PipelineError, ImportError):
        raise
    except Exception as error:  # openpyxl raises arbitrary exception types for a corrupt file
        raise PipelineError(
            f"{path} is not a readable xlsx file: {error}. Save it again, as xlsx or CSV UTF-8."
        ) from error


def _check_decompressed_size(path: Path) -> None:
    with open_zip(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_XLSX_BYTES:
            raise PipelineError(
                f"{path} decompresses to more than {MAX_XLSX_BYTES:,} bytes. Save it as CSV UTF-8."
            )


def _read_workbook(path: Path, file: IO[bytes], find_header: HeaderFinder) -> Iterator[TableRow]:
    from openpyxl import load_workbook

    workbook = load_workbook(file, read_only=True, data_only=True)
    headers = {}
    for sheet in workbook.worksheets:
        if header := _find_sheet_header(sheet, find_header):
            headers[sheet.title] = header
    if not headers:
        return
    if len(headers) > 1:
        raise PipelineError(
            f"{path} has questions in the sheets {' and '.join(headers)}. Keep one sheet."
        )
    [(title, header)] = headers.items()
    merged_ranges, has_formulas = _scan_sheet_xml(workbook[title])
    source_rows: Iterator[Any] = repeat(())
    if has_formulas:  # openpyxl loads either the formulas or their results
        source_rows = _iter_sheet_rows(load_workbook(file, read_only=True, data_only=False)[title])
    yield from _read_data_rows(
        header, _iter_sheet_rows(workbook[title]), source_rows, merged_ranges
    )


def _iter_sheet_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some writers declare too few rows
    return sheet.rows


def _find_sheet_header(sheet: Any, find_header: HeaderFinder) -> Header | None:
    """Return the sheet's header, or None if it has no header or no data."""
    leading_rows = [
        tuple("" if cell.value is None else str(cell.value) for cell in row)
        for row in islice(_iter_sheet_rows(sheet), 2 * HEADER_SEARCH_ROWS)
    ]
    header = find_header([leading_rows[:HEADER_SEARCH_ROWS]])
    if header is None or not any(any(row) for row in leading_rows[header.row_number :]):
        return None
    return header


def _scan_sheet_xml(sheet: Any) -> tuple[MergedRanges, bool]:
    """Return the sheet's merged ranges, and whether it contains a formula.

    The XML is scanned directly, because openpyxl reports merged ranges only with the whole sheet
    in memory.
    """
    from openpyxl.utils import column_index_from_string

    merged_ranges: MergedRanges = {}
    has_formulas = False
    window = b""
    with sheet._get_source() as source:
        while chunk := source.read(SCAN_CHUNK_BYTES):
            window = window[-SCAN_OVERLAP_BYTES:] + chunk
            has_formulas = has_formulas or bool(FORMULA_TAG.search(window))
            for column_letters, first_row, last_row in MERGE_CELL_TAG.findall(window):
                column_index = column_index_from_string(column_letters.decode()) - 1
                merged_ranges.setdefault(int(first_row), {})[column_index] = int(last_row)
    return merged_ranges, has_formulas


def _read_data_rows(
    header: Header, rows: Iterator[Any], source_rows: Iterator[Any], merged_ranges: MergedRanges
) -> Iterator[TableRow]:
    """Yield the non-empty rows below `header`, with a merged cell's text in each of its rows.

    `source_rows` repeats `rows` with formulas instead of results, or is empty for each row.
    """
    column_count = len(header.column_names)
    merged_cells: dict[int, tuple[int, Any]] = {}  # column index -> (last row number, text)
    for row_number, (row, source_row) in enumerate(zip(rows, source_rows, strict=False), 1):
        cells = [format_cell(*pair) for pair in zip(row, source_row or row, strict=True)]
        if row_number > MAX_XLSX_ROWS:
            raise ValueError(f"row {row_number} exceeds Excel's limit of {MAX_XLSX_ROWS:,} rows")
        if sum(len(str(cell)) for cell in cells) > MAX_CHARACTERS:
            raise ValueError(f"row {row_number} is longer than {MAX_CHARACTERS:,} characters")
        if row_number <= header.row_number or not any(cells):
            continue
        cells += [""] * (column_count - len(cells))
        for column_index, (last_row, text) in merged_cells.items():
            if row_number <= last_row:
                cells[column_index] = text
        for column_index, last_row in merged_ranges.get(row_number, {}).items():
            if column_index < column_count:
                merged_cells[column_index] = (last_row, cells[column_index])
        yield TableRow(row_number, header.column_names, cells)
