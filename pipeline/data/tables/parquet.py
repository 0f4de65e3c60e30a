"""The reader for Parquet tables, including Hugging Face data sets with embedded images."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.tables.cells import convert_number
from vqaflow.pipeline.data.tables.parquet_images import iter_image_cells
from vqaflow.pipeline.data.tables.parquet_io import open_parquet, translate_parquet_errors
from vqaflow.pipeline.data.tables.rows import MAX_ROWS, EmbeddedImage, TableRow
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.fingerprints import ContentHasher, hash_content

MAX_COLUMN_BYTES = 500_000_000  # decompressed, for each non-image column that is read
BATCH_ROWS = 1024


def read_parquet_column_names(path: Path) -> list[str]:
    """Return all column names from the file's footer."""
    with translate_parquet_errors(path):
        return open_parquet(path).schema_arrow.names


def read_parquet_rows(
    path: Path, select_columns: Callable[[Sequence[str]], Sequence[str]], hasher: ContentHasher
) -> Iterator[TableRow]:
    """Yield rows that contain only the selected columns. No other column is decompressed.

    Args:
        path: A Parquet file.
        select_columns: Takes all column names, and returns those to read.
        hasher: Caches the content hashes of embedded images.

    Raises:
        PipelineError: The file is corrupt, or exceeds `MAX_ROWS` or `MAX_COLUMN_BYTES`.
    """
    with translate_parquet_errors(path):
        file = open_parquet(path)
        column_names = tuple(select_columns(file.schema_arrow.names))
        if file.metadata.num_rows > MAX_ROWS:
            raise PipelineError(
                f"{path} has more than {MAX_ROWS:,} rows. Split it into several files."
            )
        columns = []
        for name in column_names:
            if _is_image_type(file.schema_arrow.field(name).type):
                columns.append(_read_image_column(path, file, name, hasher))
            else:
                columns.append(_read_text_column(file, name))
        for row_number, cells in enumerate(zip(*columns, strict=True), 1):
            yield TableRow(row_number, column_names, cells)


def _is_image_type(arrow_type: Any) -> bool:
    """Return whether the type is binary, a struct with a `bytes` field, or a list of either."""
    item_type = getattr(arrow_type, "value_type", arrow_type)
    if str(item_type).startswith("struct"):
        return item_type.get_field_index("bytes") >= 0
    return str(item_type) in ("binary", "large_binary", "binary_view")


def _read_image_column(
    path: Path, file: Any, column_name: str, hasher: ContentHasher
) -> Iterator[EmbeddedImage | str | None]:
    """Yield each row's embedded image, or its path if the row has no image bytes."""

    def hash_images() -> list[tuple[int | None, str | None]]:
        cells = make_progress_bar(
            f"Reading {path.name}",
            "row",
            iter_image_cells(file, column_name),
            total=file.metadata.num_rows,
            delay=2,
            leave=False,
        )
        return [(hash_content(data) if data else None, name) for data, name in cells]

    cache_key = f"pictures {column_name}"  # stored in work directories
    hashes_and_names = hasher.get_or_compute([path], cache_key, hash_images)
    for row_index, (content_hash, name) in enumerate(hashes_and_names):
        if content_hash is None:
            yield name
        else:
            yield EmbeddedImage(path, f"{column_name}/{row_index}", content_hash, name)


def _read_text_column(file: Any, column_name: str) -> Iterator[Any]:
    type_name = str(file.schema_arrow.field(column_name).type)
    decode_labels = _make_label_decoder(_read_feature(file, column_name))
    batches = _iter_batches(file, column_name)
    if type_name == "float":  # cast directly to double, a float32 0.1 would gain digits
        batches = (batch.cast("string").cast("double") for batch in batches)
    values = chain.from_iterable(batch.to_pylist() for batch in batches)
    if decode_labels:
        return map(decode_labels, values)
    if type_name in ("string", "large_string"):
        return values
    return map(_convert_value, values)


def _iter_batches(file: Any, column_name: str) -> Iterator[Any]:
    """Yield the column's arrays, and raise `ValueError` once they exceed `MAX_COLUMN_BYTES`.

    The size is summed while reading, because pyarrow aborts the process when it is asked for
    the metadata of a corrupt column.
    """
    total_bytes = 0
    for batch in file.iter_batches(BATCH_ROWS, columns=[column_name]):
        total_bytes += batch.nbytes
        if total_bytes > MAX_COLUMN_BYTES:
            raise ValueError(
                f"the column {column_name} decompresses to more than {MAX_COLUMN_BYTES:,} bytes"
            )
        yield batch.column(0)


def _read_feature(file: Any, column_name: str) -> Any:
    """Return the column's Hugging Face feature description, or None if it has none."""
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return features[column_name]
    except (LookupError, TypeError, ValueError):
        return None


def _make_label_decoder(feature: Any) -> Callable[[Any], Any] | None:
    """Return a function from class indices to names, if `feature` is or lists a `ClassLabel`."""
    if isinstance(feature, list) and feature:
        return _make_label_decoder(feature[0])
    if not isinstance(feature, dict):
        return None
    if "feature" in feature:  # a Sequence, List or LargeList
        return _make_label_decoder(feature["feature"])
    if not isinstance(feature.get("names"), list) or not feature["names"]:
        return None
    name_by_index: dict[float, str] = dict(enumerate(map(str, feature["names"])))

    def decode_labels(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode_labels, value))
        return name_by_index.get(value) if isinstance(value, int | float) else _convert_value(value)

    return decode_labels


def _convert_value(value: Any) -> Any:
    """Convert a value from pyarrow to a cell."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, list):
        return list(map(_convert_value, value))
    if isinstance(value, dict):
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, int | float):
        return convert_number(value)
    return str(value)
