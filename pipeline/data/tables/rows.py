"""The row and cell types that the readers of all file formats produce."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

HEADER_SEARCH_ROWS = 100  # the header must be among this many leading rows
MAX_ROWS = 10_000_000

LeadingRows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The column names of a sheet or text file."""

    parse_index: int  # selects the delimiter of a text file
    row_number: int  # 1-based; 0 if the table has no header row
    column_names: tuple[str, ...]


# Takes the leading rows once for each way to split them into cells.
HeaderFinder = Callable[[Sequence[LeadingRows]], Header | None]


class TableRow(NamedTuple):
    """A data row with its column names.

    A cell is a string, a bool, None, a list or dict of cells, or one of this module's cell types.
    """

    row_number: int  # 1-based, as an editor or a spreadsheet program displays it
    column_names: tuple[str, ...]
    cells: Sequence[Any]


class NumericText(str):
    """The text of a number, from a file format that distinguishes numbers from strings."""


@dataclass(frozen=True)
class InvalidCell:
    """A cell whose text cannot be recovered. It is an error only in a column that is read."""

    reason: str  # completes a sentence that starts with the column's role: "the answer ..."


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """An image whose bytes are stored in a table file."""

    file: Path
    member: str  # the name that `TableImages.read` takes
    content_hash: int
    name: str | None  # the path stored with the bytes, if any
