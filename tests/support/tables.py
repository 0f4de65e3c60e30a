"""A sample table, and helpers that write tables to files and read them back."""

import json
from pathlib import Path

import openpyxl

from tests.support.custom_data import read_answers
from tests.support.shapes import write_csv
from vqaflow.pipeline.data.tables.table import read_table

# Answers that spreadsheet programs and pandas tend to convert, and that a reader must preserve.
LITERAL_ANSWERS = ["None", "NA", "007", "TRUE", "1.0", "=1+1", "null", "café; or tea, maybe"]
ROWS = [
    [f"a/{index}.jpg", f'Is "{index}" here, or not?', answer]
    for index, answer in enumerate(LITERAL_ANSWERS)
]
# The results of `read_answers` for `ROWS`, and for the single row a,b,c.
ROWS_ANSWERS = {(image, question): [answer] for image, question, answer in ROWS}
SINGLE_ROW_ANSWERS = {("a", "b"): ["c"]}


def make_csv_text(delimiter=","):
    """Return `ROWS` as delimited text with a header."""
    return write_csv(Path("clean.csv"), ROWS, delimiter=delimiter).read_text("utf-8")


def read_content(content, file_name="table.csv"):
    """Write the text or bytes `content` to a file, and return its answers by (image, question)."""
    Path(file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_answers(Path(file_name))


def read_text_table(content, file_name="table.csv", **overrides):
    """Write `content` to a file, and return its `Table`. `overrides` are those of --columns."""
    Path(file_name).write_text(content, encoding="utf-8")
    return read_table(Path(file_name), overrides)


def read_records(records, **overrides):
    """Write the dicts `records` as JSON Lines, and return their `Table`."""
    return read_text_table("\n".join(map(json.dumps, records)), "table.jsonl", **overrides)


def read_json_content(value):
    """Write `value` to table.json, and return its answers by (image, question)."""
    return read_content(json.dumps(value, indent=1), "table.json")


def write_workbook(rows, path=Path("table.xlsx"), **number_formats):
    """Write `rows` and an unrelated second sheet. `number_formats` is keyed by cell: C3="000"."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for coordinate, number_format in number_formats.items():
        workbook.active[coordinate].number_format = number_format
    workbook.create_sheet("notes").append(["Nothing to see"])
    workbook.save(path)
    return path
