"""Conversion of openpyxl cells to the text that a spreadsheet program displays."""

import datetime
import re
from typing import Any

from vqaflow.pipeline.data.tables.number_formats import format_number
from vqaflow.pipeline.data.tables.rows import InvalidCell

REFERENCE_OR_CALL = re.compile(r"[A-Z]\$?\d|\(")
RETYPE_HINT = "Format the cell as text, and retype it"


def format_cell(cell: Any, source_cell: Any) -> str | InvalidCell:
    """Return the text that a cell displays, or an `InvalidCell` if it cannot be recovered.

    Args:
        cell: The cell as loaded with `data_only=True`: a formula's value is its stored result.
        source_cell: The same cell, with the formula as its value if it has one.
    """
    value = cell.value
    if value is None:
        return _format_missing_value(cell, source_cell)
    if cell.data_type == "e":
        return InvalidCell(f"in {cell.coordinate} is the error {value}. Correct that cell")
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.time):
        return f"{value.hour}:{value:%M:%S}" if value.second else f"{value.hour}:{value:%M}"
    if isinstance(value, datetime.date | datetime.timedelta):
        return InvalidCell(f"was converted to the date {value}. {RETYPE_HINT}")
    text = format_number(value, cell.number_format)
    if text is None:
        return InvalidCell(
            f"in {cell.coordinate} has the unsupported number format {cell.number_format}. "
            f"{RETYPE_HINT}"
        )
    return text


def _format_missing_value(cell: Any, source_cell: Any) -> str | InvalidCell:
    formula = source_cell.value
    has_empty_result = cell.data_type == "str"
    if formula is None or has_empty_result:
        return ""
    if isinstance(formula, str) and not REFERENCE_OR_CALL.search(formula):
        return formula  # text such as =1+1, which a script saved as a formula
    return InvalidCell(
        f"in {source_cell.coordinate} is a formula without a stored result. Open the file in a "
        "spreadsheet program, and save it"
    )
