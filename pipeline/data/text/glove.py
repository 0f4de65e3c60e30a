"""GloVe word vectors (Pennington et al. 2014), from the published archives or a local file."""

import codecs
import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.datasets.sources import Locator
from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import ARCHIVE_ERRORS, open_zip
from vqaflow.pipeline.io.download import Remote, download

BASE_URLS = (
    "https://nlp.stanford.edu/data/",
    "https://huggingface.co/stanfordnlp/glove/resolve/main/",
)
GLOVE_FLAG_HINT = "Pass a local copy with --glove FILE, or learn the embeddings with --glove none."


def _make_remote(file_name: str, *sha256: str) -> Remote:
    urls = tuple(base_url + file_name for base_url in BASE_URLS)
    return Remote(file_name, urls, sha256, GLOVE_FLAG_HINT)


PUBLISHED_ARCHIVES = {
    "6B": _make_remote(
        "glove.6B.zip",
        "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        "6471382cdd837544bf3ac72497a38715e845897d265b2b424b4761832009c837",  # Hugging Face's zip
    ),
    "42B": _make_remote(
        "glove.42B.300d.zip", "03d5d7fa28e58762ace4b85fb71fe86a345ef0b5ff39f5390c14869da0fc1970"
    ),
    "840B": _make_remote(
        "glove.840B.300d.zip", "c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f"
    ),
}


def locate_glove(setting: str, locator: Locator) -> Path | Remote | None:
    """Resolve the value of --glove to a local file, an archive to download, or None for "none".

    Raises:
        PipelineError: `setting` is neither a file nor a published archive's name.
    """
    if setting == "none":
        return None
    if setting in PUBLISHED_ARCHIVES:
        archive = PUBLISHED_ARCHIVES[setting]
        return locator.find(archive.name) or locator.apply_overrides(archive)
    if not Path(setting).is_file():
        raise PipelineError(
            f"--glove {setting} is not a file. Pass a file of word vectors, none, or one of "
            f"{', '.join(PUBLISHED_ARCHIVES)}."
        )
    return Path(setting)


def fetch_glove(source: Path | Remote, download_directory: Path) -> Path:
    """Return the local path of `source`, after downloading it if necessary."""
    if isinstance(source, Path):
        return source
    return download(source, source.get_path(download_directory))


def read_vectors(path: Path, words: Sequence[str]) -> np.ndarray:
    """Return the [len(words), width] float32 vectors of `words`, with zeros for missing words.

    `path` is a text file in GloVe's or word2vec's format, optionally as .gz or in a .zip.

    Raises:
        PipelineError: The file is corrupt, has none of `words`, or has a non-finite value for one.
    """
    vectors_by_row = _read_matching_vectors(path, words)
    matched_vectors = list(vectors_by_row.values())
    if not matched_vectors or not np.isfinite(matched_vectors).all():
        raise PipelineError(
            f"{path} has no usable vectors for the questions' words: they are missing, NaN or "
            f"infinite. {GLOVE_FLAG_HINT}"
        )
    log.info("GloVe has vectors for %d of %d words", len(matched_vectors), len(words))
    vectors = np.zeros((len(words), len(matched_vectors[0])), np.float32)
    vectors[list(vectors_by_row)] = matched_vectors
    return vectors


def _read_matching_vectors(path: Path, words: Sequence[str]) -> dict[int, np.ndarray]:
    """Return the file's first vector for each of `words` that it contains, by word index."""
    row_by_word = {word.encode(): row for row, word in enumerate(words)}
    vectors_by_row: dict[int, np.ndarray] = {}
    width = 0  # set by the first vector
    line_number = 0
    try:
        with _open_vector_file(path) as file:
            lines = iter(lambda: file.readline(MAX_CHARACTERS + 1), b"")
            for line in make_progress_bar("Reading GloVe", "word", lines):
                line_number += 1
                if len(line) > MAX_CHARACTERS:
                    raise ValueError(f"the line is longer than {MAX_CHARACTERS:,} bytes")
                if not width:
                    line = line.removeprefix(codecs.BOM_UTF8)
                    if _is_blank_or_header(line):
                        continue
                    width = len(line.split()) - 1
                    if not width:
                        raise ValueError("the line has no numbers")
                row = row_by_word.get(line.partition(b" ")[0])
                if row is None or row in vectors_by_row:
                    continue
                token, *values = line.rstrip().rsplit(b" ", width)
                if token in row_by_word:  # false for a token with spaces, such as "at home"
                    vectors_by_row[row] = np.array(values, np.float32).reshape(width)
    except ARCHIVE_ERRORS as error:
        raise PipelineError(
            f"{path}, line {line_number}, is not a word vector: {error}. {GLOVE_FLAG_HINT}"
        ) from error
    return vectors_by_row


def _is_blank_or_header(line: bytes) -> bool:
    """Return whether `line` is blank, or is word2vec's header of word count and width."""
    fields = line.split()
    return len(fields) in (0, 2) and all(field.isdigit() for field in fields)


@contextmanager
def _open_vector_file(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Open a text or gzip file, or a zip's largest member, which has the widest vectors."""
    if path.suffix == ".zip":
        with open_zip(path) as archive:
            largest_member = max(archive.infolist(), key=lambda member: member.file_size)
            with archive.open(largest_member) as file:
                yield file
    elif path.suffix == ".gz":
        with gzip.open(path) as gzip_file:
            yield gzip_file
    else:
        with path.open("rb") as file:
            yield file
