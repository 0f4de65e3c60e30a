"""Reads a predictions file in any table format, with the column names that other tools use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.data.tables.cells import extract_texts, normalize_numbers
from vqaflow.pipeline.data.tables.column_names import ColumnOverrides, match_override, match_pattern
from vqaflow.pipeline.data.tables.columns import DEFAULT_NAME_PATTERNS
from vqaflow.pipeline.data.tables.delimited import read_delimited_rows
from vqaflow.pipeline.data.tables.entries import is_blank_or_repeated_header, pad_row
from vqaflow.pipeline.data.tables.formulas import strip_formula_escape
from vqaflow.pipeline.data.tables.json_files import read_json_lines_rows, read_json_rows
from vqaflow.pipeline.data.tables.parquet import read_parquet_rows
from vqaflow.pipeline.data.tables.rows import MAX_ROWS, EmbeddedImage, Header, LeadingRows, TableRow
from vqaflow.pipeline.data.tables.xlsx import read_xlsx_rows
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.fingerprints import ContentHasher

# For each role, patterns of normalized column names in descending order of priority. The roles
# are resolved in this order, and a column has only one.
NAME_PATTERNS = {
    "prediction": (
        r"predictions?|preds?",
        r"(pred|predicted|prediction|model|generated)_?(answer|label|text|output|response)s?"
        r"|\w+_pred(iction)?s?|answer_pred(icted)?|predicted",
        r"responses?|outputs?|generations?|results?|filtered_resps",
        r"answers?",
        r"text",
    ),
    "question_id": (*DEFAULT_NAME_PATTERNS["question_id"], r"index|idx"),
    "image": DEFAULT_NAME_PATTERNS["image"],
    "question": DEFAULT_NAME_PATTERNS["question"],
}
KEY_ROLES = ("question_id", "image", "question")
ColumnIndices = Mapping[str, int]  # by role


@dataclass
class PredictionFile:
    """The N rows of a predictions file."""

    path: Path
    answers: list[str] = field(default_factory=list)  # [N]; "" for an empty cell
    keys: dict[str, list[str]] = field(default_factory=dict)  # [N] cells for each of `KEY_ROLES`
    answer_column: str = ""  # the name of the column that `answers` come from
    unused_columns: list[str] = field(default_factory=list)


def read_prediction_file(path: Path, overrides: ColumnOverrides) -> PredictionFile:
    """Read a table of predictions, or a JSON object that maps question ids to answers.

    Args:
        path: A CSV, TSV, JSON, JSON Lines, xlsx or Parquet file.
        overrides: Column names by role, from `parse_prediction_columns`.

    Raises:
        PipelineError: The file is unreadable, or lacks a prediction column or a key column.
    """
    if not path.is_file():
        raise PipelineError(f"The predictions file {path} does not exist. Check its path.")
    resolve_columns = lru_cache(maxsize=256)(partial(_resolve_columns, overrides=overrides))
    result = PredictionFile(path, keys={role: [] for role in KEY_ROLES})
    for row in _read_rows(path, overrides):
        if is_blank_or_repeated_header(row):
            continue
        try:
            _append_row(result, row, resolve_columns(row.column_names))
        except (ValueError, RecursionError) as error:
            raise PipelineError(f"{path}, row {row.row_number}: {error}.") from error
    if not result.answers:
        raise PipelineError(f"{path} has no predictions. Check that it is the tool's output.")
    result.keys = {role: cells for role, cells in result.keys.items() if any(cells)}
    return result


def parse_prediction_columns(text: str | None) -> dict[str, str]:
    """Parse the value of --prediction-columns into names by role.

    Raises:
        PipelineError: An item is not ROLE=NAME.
    """
    overrides = {}
    for item in filter(str.strip, (text or "").split(",")):
        role, separator, name = map(str.strip, item.partition("="))
        if not separator or role not in NAME_PATTERNS:
            raise PipelineError(
                f"--prediction-columns {text}: {item.strip()!r} is invalid. Write ROLE=NAME for "
                f"any of {', '.join(NAME_PATTERNS)}."
            )
        overrides[role] = name
    return overrides


def _read_rows(path: Path, overrides: ColumnOverrides) -> Iterator[TableRow]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return read_parquet_rows(path, list, ContentHasher(None))
    if suffix == ".xlsx":
        return read_xlsx_rows(path, _find_header)
    if suffix in (".jsonl", ".ndjson"):
        return read_json_lines_rows(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        is_json = suffix == ".json" or file.read(MAX_CHARACTERS).lstrip().startswith(("[", "{"))
    if is_json:
        return _read_json_rows(path, overrides)
    return read_delimited_rows(path, _find_header)


def _find_header(parses: Sequence[LeadingRows]) -> Header | None:
    """Return the first non-blank row, as split by the delimiter that gives the most columns."""
    for row_number, rows in enumerate(zip(*parses, strict=True), 1):
        if any(map(any, rows)):
            widest_row = max(rows, key=len)
            return Header(rows.index(widest_row), row_number, tuple(widest_row))
    return None


def _read_json_rows(path: Path, overrides: ColumnOverrides) -> Iterator[TableRow]:
    """Yield the file's records. A single object without a prediction maps ids to answers."""
    rows = read_json_rows(path)
    leading_rows = list(islice(rows, 2))
    if len(leading_rows) == 1 and not _has_role(leading_rows[0].column_names, overrides):
        pairs = zip(leading_rows[0].column_names, leading_rows[0].cells, strict=True)
        for row_number, pair in enumerate(pairs, 1):
            yield TableRow(row_number, ("question_id", "prediction"), pair)
    else:
        yield from leading_rows
        yield from rows


def _has_role(column_names: Sequence[str], overrides: ColumnOverrides) -> bool:
    """Return whether any of the names is that of a prediction or of a key."""
    pattern = "|".join(pattern for patterns in NAME_PATTERNS.values() for pattern in patterns)
    return bool(overrides or match_pattern(pattern, column_names))


def _resolve_columns(column_names: tuple[str, ...], overrides: ColumnOverrides) -> ColumnIndices:
    """Return the column of each role that has one. Raise `ValueError` if the names are unusable."""
    listing = format_items([name[:40] for name in column_names], 12)
    indices: dict[str, int] = {}
    for role, name in overrides.items():
        matches = match_override(name, column_names)
        if name and len(matches) != 1:
            raise ValueError(f"it has no column {name}. The columns are {listing}")
        if matches:
            indices[role] = matches[0]
    for role, patterns in NAME_PATTERNS.items():
        if role in overrides:
            continue
        names = ["" if i in indices.values() else name for i, name in enumerate(column_names)]
        matches = next(filter(None, (match_pattern(pattern, names) for pattern in patterns)), [])
        if len(matches) > 1:
            raise ValueError(
                f"it has several {role} columns ({format_items([names[i] for i in matches])}). "
                f"Choose one, as in --prediction-columns {role}={names[matches[0]]}"
            )
        if matches:
            indices[role] = matches[0]
    if "prediction" not in indices or len(indices) == 1:
        role = "question_id, image or question" if "prediction" in indices else "prediction"
        raise ValueError(
            f"it has no {role} column. The columns are {listing}. Assign them, as in "
            "--prediction-columns prediction=NAME,question_id=NAME"
        )
    return indices


def _append_row(result: PredictionFile, row: TableRow, columns: ColumnIndices) -> None:
    if len(result.answers) == MAX_ROWS:
        raise ValueError(f"the limit is {MAX_ROWS:,} rows. Split the file")
    names = row.column_names
    if not result.answers:
        result.answer_column = names[columns["prediction"]]
        result.unused_columns = [
            name for index, name in enumerate(names) if name and index not in columns.values()
        ]
    cells = row.cells if len(row.cells) == len(names) else pad_row(row, 0).cells
    result.answers.append(_parse_answer(cells[columns["prediction"]]))
    for role, keys in result.keys.items():
        keys.append(_parse_key(cells[columns[role]], role) if role in columns else "")


def _parse_answer(cell: Any) -> str:
    """Return the first answer of a cell. A string keeps its whitespace, which some rules score."""
    texts = extract_texts(normalize_numbers(cell), "answer")
    return strip_formula_escape(cell) if type(cell) is str else next(iter(texts), "")


def _parse_key(cell: Any, role: str) -> str:
    if isinstance(cell, EmbeddedImage):
        return cell.name or f"{cell.content_hash:016x}"
    return strip_formula_escape(next(iter(extract_texts(cell, role)), ""))
