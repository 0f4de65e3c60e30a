"""Conversion of one table row to its questions."""

from collections.abc import Callable
from sys import intern
from typing import Any, NamedTuple

from vqaflow.pipeline.data.tables.base64_images import MIN_BASE64_CHARACTERS, is_base64_image
from vqaflow.pipeline.data.tables.cells import (
    EmptyCellError,
    extract_single_text,
    extract_texts,
    normalize_numbers,
    parse_question_id,
)
from vqaflow.pipeline.data.tables.columns import ColumnIndices
from vqaflow.pipeline.data.tables.conversations import (
    is_turn_list,
    parse_conversation,
    parse_prompt_and_completion,
    strip_prompt_markup,
)
from vqaflow.pipeline.data.tables.options import parse_options
from vqaflow.pipeline.data.tables.rows import EmbeddedImage, TableRow


class TableEntry(NamedTuple):
    """One question of a table row. A row with a conversation can have several."""

    row: int  # the 1-based row number
    image: str | EmbeddedImage  # a string is the name in the table, not yet resolved to a file
    question: str
    answers: tuple[str, ...]  # empty for an unlabeled question
    id: int | str | None
    group: str | None = None  # such as a patient id; None if the cell or the column is missing
    split: str | None = None  # "train", "val" or "test"; None in a table without a split column
    choices: tuple[str, ...] = ()  # the options' texts; empty for an open question


class MissingColumnError(Exception):
    """A row lacks a required column. The message is the column's role or name."""


def is_blank_or_repeated_header(row: TableRow) -> bool:
    """Return whether `row` is blank, or repeats the header, as in concatenated files."""
    for cell in row.cells:
        if cell is not None and (not isinstance(cell, str) or cell.strip()):
            break
    else:
        return True
    first_name = row.column_names[0]
    if row.cells[0] not in (first_name, f"\ufeff{first_name}"):  # with a byte order mark
        return False
    return tuple(row.cells[1:]) == row.column_names[1:]


def parse_entries(
    row: TableRow,
    columns: ColumnIndices,
    is_typed: bool,
    embed_image: Callable[[str], EmbeddedImage],
) -> list[TableEntry]:
    """Return the questions of `row`, or [] if it is a conversation without an image.

    Args:
        row: A row that is not blank, with a cell for each column.
        columns: The indices of the row's columns by role.
        is_typed: Whether the source distinguishes numbers from strings.
        embed_image: Converts a base64 image cell.

    The answers of a multiple-choice row are returned as they are written, such as "B".

    Raises:
        MissingColumnError: The row lacks a required column.
        ValueError: A cell is empty or invalid.
    """
    cells = row.cells
    image = None if columns.image is None else cells[columns.image]
    row_id = None
    if columns.question_id is not None:
        row_id = parse_question_id(cells[columns.question_id], is_typed)

    answer_cells = [cells[index] for index in columns.answers]
    question_cell = None if columns.question is None else cells[columns.question]
    if columns.conversation is not None or is_turn_list(question_cell):
        if columns.conversation is None:
            pairs, turn_images = parse_prompt_and_completion(question_cell, answer_cells)
        else:
            pairs, turn_images = parse_conversation(cells[columns.conversation])
        image = image or turn_images
        if not image:
            return []
    elif columns.image is None:
        raise MissingColumnError("image")
    elif columns.question is None:
        raise MissingColumnError("question")
    else:
        pairs = [(question_cell, answer_cells)]
    image = _parse_image(image, embed_image)
    choices = parse_options([cells[index] for index in columns.choices]) if columns.choices else ()

    entries = []
    for turn_number, (question_cell, answer_cell) in enumerate(pairs, 1):
        question = strip_prompt_markup(extract_single_text(question_cell, "question"))
        if not question:
            raise EmptyCellError("question")
        if is_typed:
            answer_cell = normalize_numbers(answer_cell)
        answers = tuple(map(intern, extract_texts(answer_cell, "answer")))
        question_id = row_id
        if row_id is not None and len(pairs) > 1:
            question_id = f"{row_id}-{turn_number}"
        entries.append(
            TableEntry(row.row_number, image, question, answers, question_id, None, None, choices)
        )
    return entries


def pad_row(row: TableRow, min_cell_count: int) -> TableRow:
    """Return `row` with None for each missing cell.

    Raises:
        ValueError: It has fewer than `min_cell_count` cells, or extra cells that are not blank.
    """
    column_count = len(row.column_names)
    if "".join(map(str, row.cells[column_count:])).strip():
        raise ValueError("it has more cells than the header. Quote any text that contains a comma")
    if len(row.cells) < min_cell_count:
        raise ValueError(
            "it has no answer, and fewer cells than the header. Add the answer, or an empty cell "
            "for an unlabeled row"
        )
    padding = [None] * (column_count - len(row.cells))
    return row._replace(cells=[*row.cells, *padding])


def _parse_image(cell: Any, embed_image: Callable[[str], EmbeddedImage]) -> str | EmbeddedImage:
    """Return the embedded image in `cell`, or else its name."""
    if isinstance(cell, str) and len(cell) < MIN_BASE64_CHARACTERS and "," not in cell:
        return extract_single_text(cell, "image")  # the fast path, for a file name
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, dict) and is_base64_image(cell.get("bytes")):
        cell = cell["bytes"]
    if isinstance(cell, EmbeddedImage):
        return cell
    if is_base64_image(cell):
        return embed_image(cell)
    if isinstance(cell, list) and len(cell) > 1 and any(map(is_base64_image, cell)):
        raise ValueError("it has more than one image. Keep one image per row")
    return extract_single_text(cell, "image")
