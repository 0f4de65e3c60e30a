"""Compares the disk space that a command needs with what is free."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME, list_partial_directories
from vqaflow.pipeline.console import format_bytes, format_path, log
from vqaflow.pipeline.io.files import check_free_space

BLOCK_BYTES = 512  # the unit of `st_blocks`


class DiskRequirement(NamedTuple):
    """The bytes that a command will add to the file system that holds `path`."""

    label: str
    path: Path
    size: int


# For each combination of flags, the bytes that it would save, by the path of the requirement.
Savings = Mapping[tuple[str, ...], Mapping[Path, int]]


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, and otherwise its closest parent that does."""
    return next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())


def count_partial_bytes(artifact_path: Path) -> int:
    """Return the bytes that an interrupted run has written of an artifact's sparse partial file."""
    sizes = [0]
    for directory in list_partial_directories(artifact_path):
        with suppress(FileNotFoundError):
            sizes.append(BLOCK_BYTES * (directory / PARTIAL_FILE_NAME).stat().st_blocks)
    return max(sizes)


def check_disk_space(requirements: Sequence[DiskRequirement], savings: Savings) -> None:
    """Log what each file system will store.

    Raises:
        PipelineError: A file system is too small. The message lists the flags that would fit.
    """
    by_device: dict[int, list[DiskRequirement]] = defaultdict(list)
    for requirement in requirements:
        by_device[_get_device_id(requirement.path)].append(requirement)
    for device_id, group in by_device.items():
        directory = find_existing_ancestor(group[0].path.parent)
        total_size = sum(requirement.size for requirement in group)
        free_bytes = shutil.disk_usage(directory).free
        advice = _format_alternatives(savings, device_id, total_size, free_bytes)
        check_free_space(directory, total_size, f"This run ({_format_breakdown(group)})", advice)
        log.info(
            "This run will store %s; %s is free in %s",
            format_requirements(group),
            format_bytes(free_bytes),
            format_path(directory),
        )


def format_requirements(requirements: Sequence[DiskRequirement]) -> str:
    """Return the total size, followed by the size under each label."""
    total_size = sum(requirement.size for requirement in requirements)
    return f"{format_bytes(total_size)} ({_format_breakdown(requirements)})"


def _get_device_id(path: Path) -> int:
    return find_existing_ancestor(path).stat().st_dev


def _format_alternatives(savings: Savings, device_id: int, total_size: int, free_bytes: int) -> str:
    """List the minimal combinations of flags with which the run fits on one file system."""
    size_by_flags: dict[tuple[str, ...], int] = {}
    for flags in sorted(savings, key=len):
        saved_sizes = [
            size for path, size in savings[flags].items() if _get_device_id(path) == device_id
        ]
        size = total_size - sum(saved_sizes)
        is_minimal = not any(set(shorter) <= set(flags) for shorter in size_by_flags)
        if size <= free_bytes and is_minimal:
            size_by_flags[flags] = size
    if not size_by_flags:
        return " --max-images N uses fewer images."
    lines = [f"\n  {' '.join(flags)} ({format_bytes(n)})" for flags, n in size_by_flags.items()]
    return f" It would fit with any one of these lines:{''.join(lines)}"


def _format_breakdown(requirements: Iterable[DiskRequirement]) -> str:
    sizes = Counter[str]()
    for requirement in requirements:
        sizes[requirement.label] += requirement.size
    return ", ".join(f"{label} {format_bytes(size)}" for label, size in sizes.most_common())
