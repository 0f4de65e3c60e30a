"""The SHA-256 of a weights file, memoized, and the other hashes that name the same file.

Earlier releases stored the name of the file in the hub's cache, which is its Xet hash if it was
downloaded with Xet. Models and features with such a `weights_id` stay valid.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

HASH_PATTERN = re.compile("[0-9a-f]{64}")


class HashedFile(NamedTuple):
    """A weights file, as it was when it was hashed."""

    path: str  # without symlinks
    state: str  # from `_read_state`
    sha256: str


_hashed_files: dict[str, HashedFile] = {}  # by state; for a cache directory that is read-only


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_weights_file(path: Path) -> str:
    """Return a file's SHA-256, which is computed again only if its size or timestamps change."""
    path = path.resolve()
    state = _read_state(path)
    memo_path = _get_memo_directory() / hashlib.sha256(os.fsencode(path)).hexdigest()
    record = _hashed_files.get(state) or _read_memo(memo_path)
    if record is None or record.state != state:
        record = HashedFile(str(path), state, hash_file(path))
        with suppress(OSError):
            memo_path.parent.mkdir(parents=True, exist_ok=True)
            memo_path.write_text(json.dumps(record))
    _hashed_files[state] = record
    return record.sha256


def is_same_weights(first_id: object, second_id: object) -> bool:
    """Return whether two `weights_id`s are equal, or are two hashes of one file on this machine."""
    if first_id == second_id:
        return True
    # A suffix, such as an encoder's version, follows the hash.
    first, _, first_suffix = str(first_id).partition(" ")
    second, _, second_suffix = str(second_id).partition(" ")
    if first_suffix != second_suffix or not all(map(HASH_PATTERN.fullmatch, (first, second))):
        return False
    memos = map(_read_memo, _get_memo_directory().glob("*"))
    for record in {*_hashed_files.values(), *filter(None, memos)}:
        if record.sha256 in (first, second):
            other = second if record.sha256 == first else first
            if other == Path(record.path).name or other == _compute_xet_hash(record):
                return True
    return False


@cache
def _compute_xet_hash(record: HashedFile) -> str | None:
    """Return the file's Xet hash, or None if the file has changed or hf_xet is not installed."""
    with suppress(ImportError, OSError, RuntimeError):
        from hf_xet import hash_files  # type: ignore[import-untyped]

        if _read_state(Path(record.path)) == record.state:
            return str(hash_files([record.path])[0].hash)
    return None


def _read_state(path: Path) -> str:
    stat = path.stat()
    return f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _read_memo(path: Path) -> HashedFile | None:
    try:
        return HashedFile(*json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):  # the memo is missing or truncated
        return None


def _get_memo_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache_home, "vqaflow", "weights-hashes")
