"""The reader for delimited text: CSV, TSV and Excel's tab-separated export."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.data.tables.base64_images import MAX_BASE64_CHARACTERS
from vqaflow.pipeline.data.tables.lines import read_lines
from vqaflow.pipeline.data.tables.rows import HEADER_SEARCH_ROWS, HeaderFinder, TableRow
from vqaflow.pipeline.errors import PipelineError

DELIMITERS = ",;\t|"


def read_delimited_rows(path: Path, find_header: HeaderFinder) -> Iterator[TableRow]:
    """Yield the rows below the header, or nothing if `find_header` finds none.

    Each leading line is split by each delimiter, so the header also determines the delimiter.

    Raises:
        PipelineError: The file is not UTF-8, a row is too long, or its quoting is invalid.
    """
    # The limit is global to the process, and its default is too low for a base64 image.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BASE64_CHARACTERS))
    leading_lines = [line[:MAX_CHARACTERS] for line in islice(read_lines(path), HEADER_SEARCH_ROWS)]
    parses = [
        [next(_make_csv_reader([line], delimiter)) for line in leading_lines]
        for delimiter in DELIMITERS
    ]
    header = find_header(parses)
    if header is None:
        return
    delimiter_index, header_row_number, column_names = header
    delimiter = DELIMITERS[delimiter_index]

    def open_data_rows(**options: Any) -> Any:
        lines = islice(read_lines(path), header_row_number, None)
        return _make_csv_reader(lines, delimiter, **options)

    # Many programs write TSV without quoting, so that a quotation mark is a literal character.
    if delimiter == "\t" and not _uses_csv_quoting(open_data_rows(strict=True)):
        reader = open_data_rows(quoting=csv.QUOTE_NONE)
    else:
        reader = open_data_rows(strict=True)

    row_number = header_row_number + 1
    try:
        for cells in reader:
            yield TableRow(row_number, column_names, cells)
            row_number = header_row_number + reader.line_num + 1  # a row can span several lines
    except csv.Error as error:
        raise PipelineError(
            f"{path}, row {row_number}: {error}. Check the row's quotation marks."
        ) from error


def _make_csv_reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)


def _uses_csv_quoting(rows: Iterable[list[str]]) -> bool:
    """Return whether tab-separated text, parsed strictly into `rows`, follows CSV's quoting.

    A cell with both a tab and a line break means that a literal quotation mark merged rows.
    """
    try:
        for cells in rows:
            for cell in cells:
                if "\t" in cell and ("\n" in cell or "\r" in cell):
                    return False
    except csv.Error:
        return False
    return True
