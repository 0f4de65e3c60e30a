"""The columns of a label table, and the conversion between its rows and labels."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.data.tables.delimited import read_delimited_rows
from vqaflow.pipeline.data.tables.entries import is_blank_or_repeated_header, pad_row
from vqaflow.pipeline.data.tables.formulas import escape_formula, strip_formula_escape
from vqaflow.pipeline.data.tables.rows import Header, LeadingRows, TableRow
from vqaflow.pipeline.data.tables.split_names import parse_split_value
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.hdf5 import validate_text

STATUS_COLUMN = "suggestion_status"  # its presence identifies a label table
COLUMN_NAMES = ("image", "question", "answer", "split", "suggestion", STATUS_COLUMN, "time")
REQUIRED_COLUMN_NAMES = {"image", "question", "answer", STATUS_COLUMN}
MAX_HEADER_BYTES = 4096
MAX_TEXT_CHARACTERS = 2000  # of a question or an answer

LabelKey = tuple[str, str]  # the image's path and the folded question
Record = dict[str, str]  # the unescaped cells of a row, by column name


class Label(NamedTuple):
    """The answer to one question about one image."""

    image: str  # the POSIX path relative to the table's directory
    question: str
    answer: str
    suggestion: str = ""  # the model's answer that the user saw, if any
    split: str = "train"  # "val" for an image that was drawn for scoring

    @property
    def key(self) -> LabelKey:
        return make_label_key(self.image, self.question)

    @property
    def suggestion_status(self) -> str:
        """One of "accepted", "changed" and "none"."""
        if not self.suggestion:
            return "none"
        return "accepted" if fold_case(self.suggestion) == fold_case(self.answer) else "changed"


def make_label_key(image: str, question: str) -> LabelKey:
    """Return the key under which a table has at most one label."""
    return image, fold_question(question)


def normalize_text(text: str, role: str) -> str:
    """Return a question or an answer with single spaces. `role` names it in error messages.

    Raises:
        PipelineError: `text` is blank, too long, or not valid UTF-8.
    """
    text = " ".join(text.split())
    if not 0 < len(text) <= MAX_TEXT_CHARACTERS:
        raise PipelineError(f"Type the {role} with 1 to {MAX_TEXT_CHARACTERS:,} characters.")
    validate_text([text])
    return text


def make_record(label: Label) -> Record:
    """Return the cells of `label`, with the current time."""
    time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return label._asdict() | {STATUS_COLUMN: label.suggestion_status, "time": time}


def parse_record(record: Record) -> Label:
    """Return the label of a row. A blank or missing split is "train"."""
    split = parse_split_value(record.get("split", "")) or "train"
    return Label(
        record["image"].strip(),
        record["question"].strip(),
        record["answer"].strip(),
        record.get("suggestion", ""),
        "train" if split == "train" else "val",
    )


def encode_row(cells: Iterable[str]) -> bytes:
    """Return one CSV row in UTF-8, with its line ending."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(escape_formula, cells))
    return buffer.getvalue().encode()


def is_label_table(path: Path) -> bool:
    """Return whether the first line of the file `path` names `STATUS_COLUMN`."""
    with path.open("rb") as file:
        return STATUS_COLUMN.encode() in file.readline(MAX_HEADER_BYTES)


def read_records(path: Path) -> tuple[Sequence[str], dict[int, Record]]:
    """Return the column names of a label table, and its rows by row number.

    A spreadsheet may have changed the delimiter, the quoting and the order, and added columns.

    Raises:
        PipelineError: The file is not a label table, or has an invalid row.
    """
    column_names: list[str] = []

    def find_header(parses: Sequence[LeadingRows]) -> Header:
        for index, rows in enumerate(parses):
            if rows and set(rows[0]) >= REQUIRED_COLUMN_NAMES:
                column_names.extend(rows[0])
                return Header(index, 1, tuple(column_names))
        raise PipelineError(
            f"{path} is not a label table, whose columns are {', '.join(COLUMN_NAMES)}. vqaflow "
            "changes no other table. Restore the header, or use a new file name."
        )

    records = {}
    for row in read_delimited_rows(path, find_header):
        if not is_blank_or_repeated_header(row):
            try:
                records[row.row_number] = _convert_row(row)
            except ValueError as error:
                raise PipelineError(f"{path}, row {row.row_number}: {error}.") from error
    return list(dict.fromkeys(column_names)), records


def _convert_row(row: TableRow) -> Record:
    record: Record = {}
    for name, cell in zip(row.column_names, pad_row(row, 0).cells, strict=False):
        if cell and record.get(name):
            raise ValueError(f"two columns have the name {name!r}. Rename one")
        record[name] = strip_formula_escape(cell or record.get(name, ""))
    for name in ("image", "question"):
        if not record[name].strip():
            raise ValueError(f"it has no {name}. Fill in the {name}, or remove the row")
    if record.get("split", "").strip() and not parse_split_value(record["split"]):
        raise ValueError(f"the split {record['split'][:40]!r} is not train or val. Correct it")
    return record
