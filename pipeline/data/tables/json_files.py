"""The readers for JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.data.tables.base64_images import BASE64_RUN, MAX_BASE64_CHARACTERS
from vqaflow.pipeline.data.tables.label_studio import flatten_annotation_task, is_annotation_task
from vqaflow.pipeline.data.tables.lines import read_lines
from vqaflow.pipeline.data.tables.rows import NumericText, TableRow
from vqaflow.pipeline.errors import PipelineError

MAX_JSON_BYTES = 500_000_000
# Numbers keep their source text, and NaN and Infinity become empty cells.
DECODER = json.JSONDecoder(
    parse_int=NumericText, parse_float=NumericText, parse_constant=lambda _: None
)
WHITESPACE = re.compile(r"\s*")
# A list of objects under one of these keys is a cell of a record, not a list of records.
LIST_CELL_KEYS = (
    "answers",
    "conversations",
    "messages",
    "prompt",
    "completion",
    "choices",
    "options",
)


def read_json_lines_rows(path: Path) -> Iterator[TableRow]:
    """Yield a row for the object on each non-blank line. Raise `PipelineError` for other lines."""
    for row_number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            raise PipelineError(
                f"{path}, row {row_number}, is not JSON: {error}. Write one object per line."
            ) from error
        yield _make_row(path, row_number, record)


def read_json_rows(path: Path) -> Iterator[TableRow]:
    """Yield a row for each record of a JSON file.

    The file contains an array of objects (at the top level or under one key), concatenated
    objects, objects keyed by id, or an object of columns.

    Raises:
        PipelineError: The file is larger than `MAX_JSON_BYTES`, or has none of these structures.
    """
    if path.stat().st_size > MAX_JSON_BYTES:
        raise PipelineError(
            f"{path} is larger than {MAX_JSON_BYTES:,} bytes. Save it as .jsonl or .parquet."
        )
    text = "".join(read_lines(path, MAX_JSON_BYTES)).strip()
    records = _decode_array(text) if text.startswith("[") else _decode_objects(text)
    try:
        for row_number, record in enumerate(records, 1):
            yield _make_row(path, row_number, record)
    except (ValueError, RecursionError) as error:
        raise PipelineError(
            f"{path} is not a table in JSON: {error}. Save each table as one array of objects."
        ) from error


def scan_json_keys(path: Path) -> list[str]:
    """Return the object keys near the start of the file, without parsing it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_CHARACTERS)
        if BASE64_RUN.search(text):  # the first record's other keys may follow its image
            text = BASE64_RUN.sub("", text)
            for _ in range(MAX_BASE64_CHARACTERS // MAX_CHARACTERS):
                chunk = file.read(MAX_CHARACTERS)
                if not chunk or '"' in chunk:
                    text += chunk + file.read(MAX_CHARACTERS)
                    break
    return re.findall(r'"([^"]{1,100})"\s*:', text)


def _make_row(path: Path, row_number: int, record: Any) -> TableRow:
    if not isinstance(record, dict):
        raise PipelineError(
            f"{path}, row {row_number}, is not a JSON object. Write each row as an object with "
            "the keys image, question and answer."
        )
    if is_annotation_task(record):
        record = flatten_annotation_task(record)
    return TableRow(row_number, tuple(record), tuple(record.values()))


def _skip_whitespace(text: str, offset: int) -> int:
    return WHITESPACE.match(text, offset).end()  # type: ignore[union-attr]


def _decode_array(text: str) -> Iterator[Any]:
    """Yield an array's items one at a time: decoded, they take many times the text's memory."""
    last_offset = len(text) - 1
    offset = _skip_whitespace(text, 1)
    while not (offset == last_offset and text[offset] == "]"):
        item, offset = DECODER.raw_decode(text, offset)
        yield item
        offset = _skip_whitespace(text, offset)
        if text.startswith(",", offset):
            offset = _skip_whitespace(text, offset + 1)
        elif offset != last_offset:
            raise json.JSONDecodeError("Expecting ',' or the end of the array", text, offset)


def _decode_objects(text: str) -> Iterator[Any]:
    """Yield each of several concatenated values, or the records within a single one."""
    offset = 0
    while offset < len(text):
        value, end = DECODER.raw_decode(text, offset)
        if offset == 0 and end == len(text):
            yield from _extract_records(value)
        else:
            yield value
        offset = _skip_whitespace(text, end)


def _extract_records(document: Any) -> list[Any]:
    """Return the records of a file that consists of a single value."""
    if not isinstance(document, dict) or not document:
        return [document]
    values = list(document.values())
    if all(isinstance(value, dict) for value in values):
        if _are_indexed_columns(values):
            return [{name: document[name][index] for name in document} for index in values[0]]
        return [{"id": key} | record for key, record in document.items()]
    if all(_is_list_of(value, str) for value in values):  # {column name: [cell, ...]}
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    table_keys = [
        key
        for key, value in document.items()
        if _is_list_of(value, dict) and len(value[0]) > 1 and key not in LIST_CELL_KEYS
    ]
    if len(table_keys) > 1:
        raise ValueError(f"the top-level object has several lists ({', '.join(table_keys)})")
    return document[table_keys[0]] if table_keys else [document]


def _are_indexed_columns(values: list[dict[str, Any]]) -> bool:
    """Return whether each value maps the same row indices to cells, as pandas writes columns."""
    row_indices = values[0].keys()
    has_equal_keys = all(value.keys() == row_indices for value in values)
    return has_equal_keys and all(index.isdecimal() for index in row_indices)


def _is_list_of(value: Any, item_type: type) -> bool:
    """Return whether `value` is a non-empty list whose first item has `item_type`."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], item_type)
