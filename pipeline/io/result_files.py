"""Writing result files that users may edit, without ever overwriting an edit.

A manifest next to each directory records the content hash of every file written to it.
"""

import errno
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.io.files import write_if_changed
from vqaflow.pipeline.io.fingerprints import hash_content

READ_ONLY_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)


def publish_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, keyed by file name, to `directory`.

    A file that the user has edited is left as it is while its result is unchanged. If the result
    has changed, the edited file is first renamed, for example to predictions.edited-1.csv.
    """
    manifest = _read_manifest(directory)
    for name, content in contents.items():
        path = directory / name
        content_hash = hash_content(content)
        if path.exists() and not _is_equal_or_truncated(path, content) and is_edited(path):
            if manifest.get(name) == content_hash:
                continue
            backup_path = path.rename(find_unused_path(path, "edited"))
            log.warning("Your edited %s is now %s", name, format_path(backup_path))
        write_if_changed(path, content)
        manifest[name] = content_hash
    write_if_changed(_get_manifest_path(directory), json.dumps(manifest).encode())


def is_edited(path: Path) -> bool:
    """Return whether a file differs from its published content.

    A file that is not in the manifest counts as edited if it is a CSV file.
    """
    published_hash = _read_manifest(path.parent).get(path.name)
    if published_hash is None:
        return path.suffix == ".csv"
    return published_hash != hash_content(path.read_bytes())


def find_unused_path(path: Path, tag: str) -> Path:
    """Return the first sibling of `path` named STEM.TAG-N.SUFFIX that does not exist."""
    candidates = (path.with_name(f"{path.stem}.{tag}-{index}{path.suffix}") for index in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


@contextmanager
def skip_if_read_only(directory: Path, names: Collection[str]) -> Iterator[None]:
    """Suppress permission errors, provided that `directory` already has the files `names`."""
    try:
        yield
    except OSError as error:
        is_read_only = error.errno in READ_ONLY_ERRNOS
        if not (is_read_only and all((directory / name).exists() for name in names)):
            raise


def _is_equal_or_truncated(path: Path, content: bytes) -> bool:
    """Return whether the file is `content` or a truncated copy of it.

    A CSV file that ends at an earlier row boundary is not truncated: the user deleted rows.
    """
    existing = path.read_bytes()
    has_deleted_rows = path.suffix == ".csv" and existing.endswith(b"\n") and existing != content
    return content.startswith(existing) and not has_deleted_rows


def _get_manifest_path(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}.written")


def _read_manifest(directory: Path) -> dict[str, int]:
    try:
        return json.loads(_get_manifest_path(directory).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
