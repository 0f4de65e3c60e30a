"""Listing of the files whose suffix is that of a table."""

import glob
import os
from pathlib import Path

from vqaflow.pipeline.data.tables.readers import TABLE_SUFFIXES

SEARCH_DEPTH = 2  # levels of subdirectories, as in default/train/0000.parquet
# Hidden files, a spreadsheet program's lock files, and the metadata in macOS archives.
IGNORED_PREFIXES = (".", "~", "__MACOSX")


def list_table_files(directory: Path, excluded: Path, depth: int = SEARCH_DEPTH) -> list[Path]:
    """List the table files in `directory` and `depth` levels below it, except under `excluded`."""
    files, subdirectories = _scan_directory(directory)
    if depth > 0:
        for subdirectory in subdirectories:
            if subdirectory != excluded:
                files += list_table_files(subdirectory, excluded, depth - 1)
    return files


def expand_table_path(path: Path) -> list[Path]:
    """Return the file `path`, the table files in that directory, or that glob pattern's matches."""
    if path.is_file():
        return [path]
    if path.is_dir():
        files, _ = _scan_directory(path)
        return files
    return sorted(map(Path, glob.glob(str(path))))


def _scan_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the directory's table files and its readable subdirectories, both sorted."""
    files = []
    subdirectories = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(IGNORED_PREFIXES):
                continue
            if entry.name.lower().endswith(TABLE_SUFFIXES) and entry.is_file():
                files.append(Path(entry))
            elif entry.is_dir() and os.access(entry, os.R_OK):
                subdirectories.append(Path(entry))
    return sorted(files), sorted(subdirectories)
