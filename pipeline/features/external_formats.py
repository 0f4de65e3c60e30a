"""Streaming readers for the TSV and npz feature files that other extractors write."""

import binascii
import gzip
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.io.containers import ARCHIVE_ERRORS, ZipContainer, list_files

MAX_ENTRY_BYTES = 32_000_000  # for one image; 100 regions take 1.1 MB in a TSV
MAX_IMAGE_ID_BYTES = 4096
BUFFER_BYTES = 1 << 20  # about one TSV row
TSV_NAME_PATTERN = re.compile(r".*\.tsv(\.\d+)?(\.gz)?", re.IGNORECASE)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
ORIGINAL_COLUMN_COUNT = 6
LXMERT_COLUMN_COUNT = 10
FileOpener = Callable[[], IO[bytes]]


class FeatureEntry(NamedTuple):
    """One image in a feature file. It is decoded lazily, so that unneeded images cost little."""

    image_id: str  # a COCO id, or a file name with or without its suffix
    location: str  # the file and row, for error messages
    decode: Callable[[], FeatureRow]

    def read_row(self) -> FeatureRow:
        """Decode the entry. Raise `PipelineError` if it is invalid."""
        try:
            return self.decode()
        except Exception as error:  # a corrupt npz can raise almost any exception type
            raise PipelineError(
                f"{self.location} does not contain valid image features: {error}"
            ) from error


def list_feature_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the TSV, npz and archive files below it.

    Raises:
        PipelineError: There are no such files.
    """
    if path.is_file():
        return [path]
    names = [
        name for name in list_files(path) if _is_tsv_or_npz(name) or name.endswith(ARCHIVE_SUFFIXES)
    ]
    if not names:
        raise PipelineError(
            f"--features {path} contains no .tsv, .npz, .zip or .tar.gz files. Check the path."
        )
    return [path / name for name in names]


def read_entries(path: Path) -> Iterator[FeatureEntry]:
    """Yield the entries of a TSV, an npz, a zip or tar of either, or a directory of any of these.

    An entry can be decoded only until the next one is requested, because archives are streamed.
    """
    for file_path in list_feature_files(path):
        if file_path.name.endswith(TAR_SUFFIXES):
            yield from _iter_tar_entries(file_path)
        elif file_path.suffix == ".zip":
            yield from _iter_zip_entries(file_path)
        else:
            name = path.name if file_path == path else file_path.relative_to(path).as_posix()
            yield from _iter_file_entries(name, str(file_path), partial(_open_buffered, file_path))


class _SizeLimitedTarInfo(tarfile.TarInfo):
    """Rejects huge long-name and extended headers, which tarfile would read into memory."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isfile() and self.size > MAX_ENTRY_BYTES:
            raise ValueError(f"a header exceeds {MAX_ENTRY_BYTES:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _iter_tar_entries(path: Path) -> Iterator[FeatureEntry]:
    try:
        with tarfile.open(path, tarinfo=_SizeLimitedTarInfo) as archive:
            while member := archive.next():
                # tarfile retains every member's header, so its memory would grow with the archive.
                archive.members.clear()  # type: ignore[attr-defined]
                name = posixpath.basename(member.name)
                if member.isfile() and _is_tsv_or_npz(name):
                    open_member: Any = partial(archive.extractfile, member)
                    yield from _iter_file_entries(name, f"{name} in {path}", open_member)
            stream: Any = archive.fileobj
            while stream.read(BUFFER_BYTES):  # gzip verifies its checksum at the end of the stream
                pass
    except (tarfile.TarError, *ARCHIVE_ERRORS) as error:
        raise PipelineError(f"{path} is corrupt ({error}). Replace it.") from error


def _iter_zip_entries(path: Path) -> Iterator[FeatureEntry]:
    archive = ZipContainer(path)
    for name in filter(_is_tsv_or_npz, archive.members):
        yield from _iter_file_entries(name, f"{name} in {path}", partial(archive.open, name))


def _open_buffered(path: Path) -> IO[bytes]:
    return path.open("rb", buffering=BUFFER_BYTES)


def _is_tsv_or_npz(name: str) -> bool:
    if name.startswith("."):
        return False
    return name.endswith(".npz") or bool(TSV_NAME_PATTERN.fullmatch(name))


def _iter_file_entries(name: str, location: str, open_file: FileOpener) -> Iterator[FeatureEntry]:
    if name.endswith(".npz"):
        yield FeatureEntry(name.removesuffix(".npz"), location, partial(_decode_npz, open_file))
        return
    try:
        with open_file() as stream, gzip.open(stream) if name.endswith(".gz") else stream as file:
            yield from _iter_tsv_entries(file.readline, location)
    except ARCHIVE_ERRORS as error:
        raise PipelineError(f"{location} is corrupt ({error}). Replace it.") from error


def _iter_tsv_entries(read_line: Callable[[int], bytes], location: str) -> Iterator[FeatureEntry]:
    line_number = 0
    while line := read_line(MAX_ENTRY_BYTES + 1):
        line_number += 1
        row_location = f"{location}, row {line_number},"
        if len(line) > MAX_ENTRY_BYTES:
            raise PipelineError(
                f"{row_location} exceeds the limit of {MAX_ENTRY_BYTES:,} bytes for one image. "
                "Check that the file is a features TSV."
            )
        if not line.isspace():
            first_column = line[: line.find(b"\t")]
            image_id = first_column[:MAX_IMAGE_ID_BYTES].decode("utf-8-sig", "replace")
            yield FeatureEntry(image_id, row_location, partial(_decode_tsv_line, line))


def _decode_tsv_line(line: bytes) -> FeatureRow:
    """Decode a row of either TSV format, whose arrays are base64-encoded.

    Original: id, width, height, count, boxes, features.
    LXMERT: id, height, width, classes, scores, attributes, attribute scores, count, boxes,
    features.
    """
    columns = line.rstrip().split(b"\t")
    if len(columns) not in (ORIGINAL_COLUMN_COUNT, LXMERT_COLUMN_COUNT):
        raise ValueError(
            f"it has {len(columns)} columns, but the original format has {ORIGINAL_COLUMN_COUNT} "
            f"and LXMERT's has {LXMERT_COLUMN_COUNT}"
        )

    def decode_array(column: int, dtype: str) -> np.ndarray:
        return np.frombuffer(binascii.a2b_base64(columns[column], strict_mode=True), dtype)

    count = int(columns[-3])
    boxes = decode_array(-2, "<f4").reshape(count, 4)
    features = decode_array(-1, "<f4").reshape(count, -1)
    if len(columns) == ORIGINAL_COLUMN_COUNT:
        width, height = int(columns[1]), int(columns[2])
        return _make_row((height, width), boxes, features)
    height, width = int(columns[1]), int(columns[2])
    return _make_row(
        (height, width),
        boxes,
        features,
        classes=decode_array(3, "<i8").reshape(count),
        scores=decode_array(4, "<f4").reshape(count),
        attributes=decode_array(5, "<i8").reshape(count),
    )


def _decode_npz(open_file: FileOpener) -> FeatureRow:
    with open_file() as file:
        data = file.read(MAX_ENTRY_BYTES + 1)
    if len(data) > MAX_ENTRY_BYTES:
        raise ValueError(f"it exceeds {MAX_ENTRY_BYTES:,} bytes")
    with np.load(BytesIO(data), allow_pickle=False) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > MAX_ENTRY_BYTES:
            raise ValueError(f"it exceeds {MAX_ENTRY_BYTES:,} bytes when decompressed")
        features = arrays["x"]
        boxes = arrays["bbox"]
        image_size = int(arrays["image_h"].item()), int(arrays["image_w"].item())
    if len(features) != len(boxes):
        features = features.T  # OpenVQA stores [C, N]
    return _make_row(image_size, boxes, features)


def _make_row(
    image_size: tuple[int, int], boxes: np.ndarray, features: np.ndarray, **labels: np.ndarray
) -> FeatureRow:
    """Validate an image's (height, width), [N, 4] boxes and [N, C] features, and build its row."""
    count = len(boxes)
    if not count or boxes.shape != (count, 4) or features.ndim != 2 or len(features) != count:
        raise ValueError(
            f"its boxes have shape {boxes.shape} and its features {features.shape}, but (N, 4) "
            "and (N, C) are expected"
        )
    if not all(0 < length < 2**31 for length in image_size):
        raise ValueError(f"its image size {image_size} is out of range")
    with np.errstate(all="ignore"):
        boxes = boxes.astype(np.float32)
        features = features.astype(np.float16)
    if not (np.isfinite(boxes).all() and np.isfinite(features).all()):
        raise ValueError("some values are not finite, or are too large for fp16")
    return {
        "classes": np.full(count, -1),  # -1 means unknown
        "attributes": np.full(count, -1),
        **labels,
        "image_sizes": image_size,
        "counts": count,
        "boxes": boxes,
        "features": features,
    }
