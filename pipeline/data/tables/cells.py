"""Validation of cells, and their conversion to strings and question ids.

A `ValueError` from this module has a lowercase message without a final period, to which the
caller adds the file and the row number.
"""

import os
from contextlib import suppress
from decimal import Context, Decimal, InvalidOperation
from typing import Any

from vqaflow.pipeline.data.records import INTEGER_ID_PATTERN, MAX_CHARACTERS, MAX_ID_CHARACTERS
from vqaflow.pipeline.data.tables.rows import InvalidCell, NumericText
from vqaflow.pipeline.io.hdf5 import INVALID_TEXT_PATTERN

ANSWER_KEYS = ("answer", "text")
MAX_NUMBER_DIGITS = 100  # a longer number keeps its spelling


class EmptyCellError(ValueError):
    """The required cell of a role (image, question or answer) is empty."""

    def __init__(self, role: str) -> None:
        super().__init__(f"it has no {role}. Fill in the {role}, or remove the row")


class RowError(ValueError):
    """An error in one row that is found only after the whole table is read."""

    def __init__(self, row_number: int, message: str) -> None:
        super().__init__(message)
        self.row_number = row_number


def convert_to_cell(value: Any) -> Any:
    """Convert a Python or NumPy value to the cell that a file reader would produce."""
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [convert_to_cell(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return convert_number(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def convert_number(value: float) -> NumericText | None:
    """Return the cell for a number, or None for NaN, which pandas writes for an empty cell."""
    is_nan = value != value  # math.isnan overflows on a very large int
    return None if is_nan else NumericText(value)


def normalize_numbers(cell: Any) -> Any:
    """Give equal typed numbers in `cell` one spelling: 1.0 and 1e0 become 1. Strings are kept."""
    if isinstance(cell, NumericText):
        return _normalize_number(cell)
    if isinstance(cell, list):
        return [item if type(item) is str else normalize_numbers(item) for item in cell]
    if isinstance(cell, dict):
        return {key: normalize_numbers(item) for key, item in cell.items()}
    return cell


def _normalize_number(text: str) -> str:
    try:
        value = Decimal(text)
    except InvalidOperation:  # the exponent is out of range
        return text
    if not value.is_finite() or max(len(text), abs(value.adjusted())) > MAX_NUMBER_DIGITS:
        return text
    return f"{value.normalize(Context(prec=MAX_NUMBER_DIGITS)):f}" if value else "0"


def unwrap_answer_objects(cell: Any) -> Any:
    """Replace each object in `cell`, such as {"answer": "red"}, with its answer.

    Raises:
        ValueError: An object has none of `ANSWER_KEYS`.
    """
    if isinstance(cell, list):
        return [unwrap_answer_objects(item) for item in cell]
    if not isinstance(cell, dict):
        return cell
    for key in ANSWER_KEYS:
        if key in cell:
            return unwrap_answer_objects(cell[key])
    raise ValueError("the answer is an object without the key answer or text. Add one of them")


def extract_texts(cell: Any, role: str) -> list[str]:
    """Return the non-empty strings in `cell`, stripped of surrounding whitespace.

    Args:
        cell: Any cell. Nested lists are flattened.
        role: Such as "image", "question" or "answer". It appears in error messages, and determines
            which key of an object is read.

    Raises:
        ValueError: The cell is not valid text, or is longer than `MAX_CHARACTERS`.
    """
    if isinstance(cell, str):
        if INVALID_TEXT_PATTERN.search(cell):
            raise ValueError(f"the {role} contains a NUL or an unpaired surrogate. Retype it")
        if len(cell) > MAX_CHARACTERS:
            raise ValueError(f"the {role} is longer than {MAX_CHARACTERS:,} characters. Shorten it")
        text = cell.strip()
        return [text] if text else []
    if isinstance(cell, list):
        # Fast path: validate a flat list of strings at once. `join` rejects any other list.
        with suppress(TypeError):
            joined = "".join(cell)
            if joined.isprintable() and len(joined) <= MAX_CHARACTERS:
                return list(filter(None, map(str.strip, cell)))
        return [text for item in cell for text in extract_texts(item, role)]
    if isinstance(cell, dict) and role == "answer":
        return extract_texts(unwrap_answer_objects(cell), role)
    if isinstance(cell, dict) and role == "image" and "path" in cell:
        return extract_texts(cell["path"], role)
    if isinstance(cell, InvalidCell):
        raise ValueError(f"the {role} {cell.reason}")
    if isinstance(cell, int | float):
        return [str(cell).lower()]  # booleans are spelled as in JSON: true, false
    if cell is None:
        return []
    raise ValueError(f"the {role} is not text but {type(cell).__name__}. Convert it to a string")


def extract_single_text(cell: Any, role: str) -> str:
    """Return the only distinct string in `cell`. Raise `ValueError` for none or several."""
    texts = extract_texts(cell, role)
    if not texts:
        raise EmptyCellError(role)
    if len(texts) > 1 and len(set(texts)) > 1:
        raise ValueError(f"it has more than one {role}. Keep one {role} per row")
    return texts[0]


def parse_question_id(cell: Any, is_typed: bool) -> int | str | None:
    """Return the question id in `cell`, or None if the cell is empty or invalid.

    Args:
        cell: A cell of the id column.
        is_typed: Whether the source distinguishes numbers from strings, so that the string "7"
            must not become an integer.

    Raises:
        ValueError: The id is not valid text, or is longer than `MAX_ID_CHARACTERS`.
    """
    if isinstance(cell, InvalidCell):
        return None
    texts = extract_texts(cell, "id")
    if not texts:
        return None
    text = texts[0]
    if len(text) > MAX_ID_CHARACTERS:
        raise ValueError(f"the id is longer than {MAX_ID_CHARACTERS} characters. Shorten it")
    if INTEGER_ID_PATTERN.fullmatch(text) and (isinstance(cell, NumericText) or not is_typed):
        return int(text)
    return str(text)
