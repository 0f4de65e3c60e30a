"""Lists what vqaflow has written in a work directory. Other files are never listed."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME, read_header
from vqaflow.pipeline.cache.leases import list_leased_paths
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.writer import get_completed_fraction
from vqaflow.pipeline.graph.disk_space import BLOCK_BYTES
from vqaflow.pipeline.io.locks import is_locked
from vqaflow.pipeline.stages import load_stage_classes
from vqaflow.pipeline.workspace.staleness import find_stale_artifacts

ItemState = Literal["cached", "stale", "damaged", "partial", "running"]
FINGERPRINTED_NAME = r".+-[0-9a-f]{16}"
# For each kind of result directory, the names of the files that vqaflow writes there.
RESULT_FILE_PATTERNS = {
    "logs": r"events\.out\.tfevents\..+",
    "runs": (
        r"(model|scores)\.h5|(metrics|settings|predictions)\.json|report\.html"
        r"|(predictions|wrong_answers|label_errors)\.csv"
    ),
    "ablations": r"table\.(md|csv|tex)",
}


@dataclass(frozen=True)
class Item:
    """An artifact, a partial artifact, a download or a directory of results."""

    kind: str
    path: Path
    state: ItemState
    note: str
    files: Sequence[Path]  # those that vqaflow wrote, at or under `path`
    lock_targets: Sequence[Path]  # a process that writes the item holds the lock of one of these

    @property
    def work_dir(self) -> Path:
        """The work directory that contains the item."""
        if self.kind == "downloads":  # a partial download is nested more deeply
            return next(parent.parent for parent in self.path.parents if parent.name == self.kind)
        return self.path.parent.parent

    def is_among(self, paths: Set[Path]) -> bool:
        """Return whether the item is one of `paths`, a partial file of one, or inside one."""
        related_paths = [self.path, *self.path.parents, *self.files, *self.lock_targets]
        return not paths.isdisjoint(related_paths)

    @property
    def size(self) -> int:
        """The bytes on disk. A sparse partial file counts only what has been written."""
        stats = (path.lstat() for path in self.files if path.exists())
        return sum(min(stat.st_size, BLOCK_BYTES * stat.st_blocks) for stat in stats)


def list_artifact_kinds() -> list[str]:
    """Return the kinds of artifact that the stages write."""
    return list(dict.fromkeys(stage_class.kind for stage_class in load_stage_classes()))


def list_item_kinds() -> list[str]:
    """Return every kind of item, in the order in which `vqaflow status` shows them."""
    return [*list_artifact_kinds(), "downloads", "thumbnails", *RESULT_FILE_PATTERNS]


def list_items(work_dir: Path) -> list[Item]:
    """Return everything that vqaflow wrote in `work_dir`, with its state."""
    if not work_dir.is_dir():
        raise PipelineError(
            f"The work directory {work_dir} does not exist. Pass its path as --work-dir."
        )
    items = list(_iter_artifacts(work_dir))
    for kind in list_artifact_kinds():
        items += _iter_partial_artifacts(work_dir / kind)
    for kind in RESULT_FILE_PATTERNS:
        items += _iter_result_directories(work_dir / kind)
    items += _iter_downloads(work_dir / "downloads")
    items += _iter_thumbnails(work_dir / ".content-ids")
    leased = list_leased_paths(work_dir)
    items = [replace(item, state="running") if item.is_among(leased) else item for item in items]
    kinds = list_item_kinds()
    return sorted(items, key=lambda item: (kinds.index(item.kind), item.path))


def _list_matching(directory: Path, pattern: str, *, recursive: bool = False) -> list[Path]:
    paths = sorted(directory.rglob("*") if recursive else directory.glob("*"))
    return [path for path in paths if re.fullmatch(pattern, path.name) and not path.is_symlink()]


def _iter_artifacts(work_dir: Path) -> Iterator[Item]:
    headers = {}
    for kind in list_artifact_kinds():
        for path in _list_matching(work_dir / kind, rf"{FINGERPRINTED_NAME}\.h5"):
            header = read_header(path)
            if header is None:
                yield Item(kind, path, "damaged", "", [path], [path])
            elif path.stem.endswith(header["fingerprint"]):  # otherwise it is the user's copy
                headers[path] = header
    reasons = find_stale_artifacts(headers, work_dir)
    for path in headers:
        state: ItemState = "stale" if path in reasons else "cached"
        yield Item(path.parent.name, path, state, reasons.get(path, ""), [path], [path])


def _iter_partial_artifacts(parent: Path) -> Iterator[Item]:
    for directory in _list_matching(parent, rf"{FINGERPRINTED_NAME}\.h5\.[0-9a-f]{{8}}\.partial"):
        target = directory.with_suffix("").with_suffix("")
        fraction = get_completed_fraction(directory / PARTIAL_FILE_NAME)
        note = "" if fraction is None else f"{fraction:.0%} done"
        if (directory / "checkpoint.h5").exists():
            note = "has a checkpoint"
        state: ItemState = "running" if is_locked(target) else "partial"
        yield Item(parent.name, directory, state, note, sorted(directory.glob("*")), [target])


def _iter_result_directories(parent: Path) -> Iterator[Item]:
    kind = parent.name
    for directory in _list_matching(parent, FINGERPRINTED_NAME):
        model_path = parent.with_name("models") / f"{directory.name}.h5"
        lock_target = {"logs": model_path, "runs": parent / "latest"}.get(kind, directory)
        files = _list_matching(directory, RESULT_FILE_PATTERNS[kind], recursive=kind == "logs")
        if files:
            yield Item(kind, directory, "cached", "", files, [lock_target])


def _iter_thumbnails(parent: Path) -> Iterator[Item]:
    for directory in _list_matching(parent, r"thumbnails-.+"):
        if files := _list_matching(directory, r"[0-9a-f]{16}\.(npy|\d+\.partial)"):
            yield Item("thumbnails", directory, "cached", "to find near-duplicates", files, [])


def _iter_downloads(parent: Path) -> Iterator[Item]:
    for directory in _list_matching(parent, r"[0-9a-f]{16}"):
        size_files = list(directory.rglob(".*.size"))  # one beside each finished download
        downloads = [path.with_name(path.stem[1:]) for path in size_files]
        if downloads:
            lock_files = [path.with_suffix(".lock") for path in size_files]
            note = downloads[0].name if len(downloads) == 1 else f"{len(downloads):,} files"
            files = [*downloads, *size_files, *lock_files]
            yield Item(parent.name, directory, "cached", note, files, [])
        for partial_path in directory.rglob(f"*.{'[0-9a-f]' * 8}.part"):
            target = partial_path.with_suffix("").with_suffix("")
            state: ItemState = "running" if is_locked(target) else "partial"
            yield Item(parent.name, partial_path, state, "", [partial_path], [target])
