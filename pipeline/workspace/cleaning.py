"""Removes files that vqaflow wrote, and no others."""

import filecmp
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from vqaflow.pipeline.cache.leases import list_leased_paths
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import StrPath
from vqaflow.pipeline.io.locks import try_lock
from vqaflow.pipeline.io.result_files import is_edited
from vqaflow.pipeline.workspace.inventory import Item, list_item_kinds, list_items

DEFAULT_STATES = ("stale", "damaged", "partial")


def removable(work_dir: StrPath, kinds: Collection[str] = ()) -> list[Item]:
    """Return the items of `work_dir` that `vqaflow clean` would remove.

    Items that a running command needs, and files that the user has edited, are never included.

    Args:
        work_dir: The work directory.
        kinds: Kinds, states or item names; by default, what is stale, damaged or partial. A
            trained model is included only by its name or by the kind "models".
    """
    selectors = set(kinds or DEFAULT_STATES)
    items = list_items(Path(work_dir))
    choices = [*DEFAULT_STATES, *list_item_kinds()]
    if unknown := selectors.difference(choices, (item.path.name for item in items)):
        raise PipelineError(
            f"Cannot clean {min(unknown)}: choose from {', '.join(choices)}, or an item name that "
            "`vqaflow status` shows."
        )
    kept_models = [i.path for i in items if i.kind == "models" and not _is_selected(i, selectors)]

    def can_remove(item: Item, path: Path) -> bool:
        if item.kind not in ("runs", "ablations"):
            return True
        if path.name != "model.h5":
            return not is_edited(path)
        is_explicit = not selectors.isdisjoint(["models", item.path.name])
        return is_explicit or any(filecmp.cmp(path, model) for model in kept_models)

    selected = (
        replace(item, files=[path for path in item.files if can_remove(item, path)])
        for item in items
        if _is_selected(item, selectors)
    )
    return [item for item in selected if item.files or item.state == "partial"]


def remove(item: Item) -> bool:
    """Delete the files of an item from `removable`. Return False if a command now uses it.

    A directory that also holds other files is kept.
    """
    if item.is_among(list_leased_paths(item.work_dir)):
        return False
    with ExitStack() as locks:
        for target in item.lock_targets:
            lock = try_lock(target)
            if lock is None:
                return False
            locks.callback(lock.release)
        for path in item.files:
            path.unlink(missing_ok=True)
        parents = {path.parent for path in item.files if path != item.path}
        if item.kind == "logs":  # a subdirectory may contain only other subdirectories
            parents |= {p for path in item.files for p in path.parents if item.path in p.parents}
        for directory in [*sorted(parents, reverse=True), item.path]:
            with suppress(OSError):
                directory.rmdir()
        latest = item.path.with_name("latest")
        if latest.is_symlink() and not latest.exists():
            latest.unlink()
    return True


def _is_selected(item: Item, selectors: set[str]) -> bool:
    if item.state == "running":
        return False
    if item.kind in selectors or item.path.name in selectors:
        return True
    is_trained_model = item.kind == "models" and item.state != "partial"
    return item.state in selectors and not is_trained_model
