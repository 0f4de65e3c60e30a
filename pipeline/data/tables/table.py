"""Loading of a user's table as questions, each with its image, answers and id."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.tables.base64_images import decode_base64_image
from vqaflow.pipeline.data.tables.cells import convert_to_cell
from vqaflow.pipeline.data.tables.column_names import ColumnOverrides
from vqaflow.pipeline.data.tables.readers import has_typed_cells, read_rows
from vqaflow.pipeline.data.tables.rows import EmbeddedImage, TableRow
from vqaflow.pipeline.data.tables.table_parser import Table as Table
from vqaflow.pipeline.data.tables.table_parser import TableParser
from vqaflow.pipeline.io.fingerprints import ContentHasher, hash_content

# The member name of a base64 image: its content hash, and the --columns that read its table.
BASE64_MEMBER = re.compile(r"base64:([0-9a-f]{16}):(.*)", re.DOTALL)

ImageCallback = Callable[[int, bytes], None]  # takes an image's content hash and its bytes


def read_table(
    path: Path,
    overrides: ColumnOverrides | None = None,
    hasher: ContentHasher | None = None,
    *,
    require_answers: bool = True,
    on_image: ImageCallback | None = None,
) -> Table:
    """Read the questions of a table file.

    Args:
        path: A file in any supported format.
        overrides: Column names by role, which take precedence over the default names.
        hasher: Caches the content hashes of embedded images.
        require_answers: Whether a table without any answer is an error. A row with a blank answer
            is an unlabeled entry in either case.
        on_image: Called with each base64 image.

    Raises:
        PipelineError: The file is unreadable, has no questions, or has an invalid row.
    """
    overrides = overrides or {}
    rows = read_rows(path, overrides, hasher or ContentHasher(None))
    columns = ",".join(f"{role}={name}" for role, name in overrides.items())

    def embed_image(cell: str) -> EmbeddedImage:
        data = decode_base64_image(cell)
        content_hash = hash_content(data)
        if on_image:
            on_image(content_hash, data)
        return EmbeddedImage(path, f"base64:{content_hash:016x}:{columns}", content_hash, None)

    parser = TableParser(path, overrides, require_answers, has_typed_cells(path), embed_image)
    return parser.parse_rows(rows)


def build_table(
    source_name: str,
    records: Iterable[Mapping[Any, Any]],
    overrides: ColumnOverrides,
    *,
    require_answers: bool,
) -> Table:
    """Build a table from in-memory `records`, which map column names to values.

    `source_name` replaces the path in error messages. The other arguments and the exceptions are
    those of `read_table`.
    """
    parser = TableParser(Path(source_name), overrides, require_answers, True, _reject_image)
    return parser.parse_rows(_convert_records(records))


def _reject_image(_cell: str) -> EmbeddedImage:
    raise ValueError(
        "the image is base64 text, which is read only from a table file. Save the table as .jsonl "
        "or .parquet, and pass its path"
    )


def _convert_records(records: Iterable[Mapping[Any, Any]]) -> Iterator[TableRow]:
    for row_number, record in enumerate(records, 1):
        column_names = tuple(map(str, record))
        yield TableRow(row_number, column_names, list(map(convert_to_cell, record.values())))
