"""A parser for lists that Python, NumPy or JSON printed into a cell, such as ['red', 'pink']."""

import ast
import json
import re
import warnings
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from vqaflow.pipeline.data.tables.cells import unwrap_answer_objects

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
UNQUOTED = r"-?\d+(?:\.\d*)?|None|nan|null|True|False|true|false"
ITEM = re.compile(rf"({QUOTED})|({UNQUOTED})")
# NumPy prints arrays without commas, and since version 2 it prints scalars as np.str_('red').
ITEM_SEQUENCE = re.compile(rf"\s*(?:(?:{QUOTED}|{UNQUOTED})(?:\s*,\s*|\s+|$))*+")
NUMPY_SCALAR = re.compile(rf"np\.\w+\(({QUOTED}|{UNQUOTED})\)")
# The common case, which `str.split` parses much faster: Python strings without escapes.
SIMPLE_STRING_LIST = re.compile(r"\['[^'\\]*+'(?:, '[^'\\]*+')*+\]")
NULL_LITERALS = ("None", "nan", "null")


class PrintedList(NamedTuple):
    """The content of a printed list."""

    items: Any  # a list of cells, with None for a null literal
    has_quoted_items: bool  # false for a list such as [1, 2], which could be a single answer


@lru_cache(maxsize=4096)
def parse_printed_list(text: str) -> PrintedList | None:
    """Parse the non-empty `text` as a printed list or tuple. Return None if it is neither."""
    if text[0] + text[-1] not in ("[]", "()"):
        return None
    try:
        if text[1:-1].lstrip().startswith("{"):
            return PrintedList(unwrap_answer_objects(_parse_objects(text)), True)
        if SIMPLE_STRING_LIST.fullmatch(text):
            return PrintedList(list(map(intern, text[2:-2].split("', '"))), True)
        return _parse_scalars(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def parse_printed_object(text: str) -> dict[Any, Any] | None:
    """Parse `text` as a printed dict, such as {'A': 'red'}. Return None if it is not one."""
    if not text.startswith("{"):
        return None
    try:
        value = _parse_objects(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict) else None


def _parse_objects(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except ValueError:
        return _evaluate_literal(re.sub(r"}\s+{", "}, {", text))  # add the commas NumPy omits


def _parse_scalars(text: str) -> PrintedList | None:
    body = text[1:-1]
    if "np." in body:
        body = NUMPY_SCALAR.sub(r"\1", body)
    if not ITEM_SEQUENCE.fullmatch(body):
        return None
    matches = ITEM.findall(body)
    has_quoted_items = any(quoted for quoted, _ in matches)
    if text[0] == "(" and not (has_quoted_items and "," in body):
        return None  # coordinates such as (1, 2), or a parenthesized remark
    items = [
        None if unquoted in NULL_LITERALS else unquoted or _parse_string_literal(quoted)
        for quoted, unquoted in matches
    ]
    return PrintedList(items, has_quoted_items)


def _parse_string_literal(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        return json.loads(literal)  # unlike Python, JSON combines an escaped surrogate pair
    except ValueError:
        return _evaluate_literal(literal)


def _evaluate_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # invalid escape sequences cause warnings
        return ast.literal_eval(text)
