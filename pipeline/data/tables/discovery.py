"""Assignment of the tables in a data directory to splits."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.data.tables.column_names import ColumnOverrides
from vqaflow.pipeline.data.tables.listing import SEARCH_DEPTH, expand_table_path, list_table_files
from vqaflow.pipeline.data.tables.readers import TABLE_SUFFIXES, has_question_header
from vqaflow.pipeline.data.tables.split_names import SPLIT_KEYWORDS, find_splits, is_split_name
from vqaflow.pipeline.errors import PipelineError, format_items

SHARD_SUFFIX = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")  # as in train-00000-of-00002
PARQUET_PART_STEM = re.compile(r"(part[-.])?\d+.*")  # as in 0000 or part-0
GENERIC_SUFFIXES = (".txt", ".json")  # such files are often not tables
TABLE_FLAGS = "--train-table, --val-table and --test-table"

# Returns whether a file has a question header, or None if the file is unreadable.
HeaderProbe = Callable[[Path], bool | None]


class DiscoveredTables(NamedTuple):
    """The result of searching a data directory."""

    paths_by_split: dict[str, list[Path]]  # only the splits that have tables
    unused_paths: list[Path]  # probable tables that belong to no split


def find_tables(
    directory: Path,
    explicit_paths: Mapping[str, Path],
    overrides: ColumnOverrides,
    excluded_directory: Path,
    require_train: bool = True,
    label_paths: Collection[Path] = (),
) -> DiscoveredTables:
    """Find each split's tables: those in `explicit_paths`, and the others by their names.

    Args:
        directory: The data directory to search.
        explicit_paths: A file, directory or glob pattern by split, from --train-table and so on.
        overrides: Column names by role, used to recognize a header.
        excluded_directory: A subdirectory that is not searched.
        require_train: Whether a train table is required. Otherwise any split's table suffices.
        label_paths: Label tables. They are not returned, and with one no other table is required.

    Raises:
        PipelineError: A required table is missing, or the assignment is ambiguous.
    """
    tables = {split: _expand_explicit_path(split, path) for split, path in explicit_paths.items()}
    explicit_files = {path.resolve() for path in chain(label_paths, *tables.values())}
    tables = {
        split: [path for path in paths if path not in label_paths]
        for split, paths in tables.items()
    }
    files = [
        path
        for path in list_table_files(directory, excluded_directory)
        if path.resolve() not in explicit_files
    ]
    require_train = require_train and not label_paths
    probe_header = cache(partial(_probe_header, overrides=overrides))
    question_files = _select_question_files(files, directory, probe_header)
    question_files += _select_headerless_files(files, question_files, directory, overrides, tables)
    is_table_missing = "train" not in tables if require_train else not tables
    if is_table_missing and files and not question_files and not label_paths:
        question_files = [_select_probable_table(files, probe_header)]

    inferred, unassigned = _group_by_split(question_files, directory)
    if "train" not in tables:
        inferred = _assign_train_split(inferred, unassigned, require_train)
    for split in SPLIT_KEYWORDS:
        if split in inferred and split not in tables:
            _require_single_table(split, inferred[split])
            tables[split] = inferred[split]
    if not (tables or label_paths) or (require_train and "train" not in tables):
        raise PipelineError(
            f"{directory} contains no table to train on. Add one ({', '.join(TABLE_SUFFIXES)}) "
            "with the columns image, question and answer, or specify it with --train-table. To "
            "create one, run `vqaflow label` on the directory."
        )

    used_files = {path for paths in tables.values() for path in paths}
    unused_files = [
        path
        for path in files
        if path not in used_files
        and (not _has_generic_suffix(path) or _is_named_after_split(path) or path in unassigned)
    ]
    ordered_tables = {split: tables[split] for split in SPLIT_KEYWORDS if tables.get(split)}
    return DiscoveredTables(ordered_tables, unused_files)


def infer_split(path: Path) -> str | None:
    """Return the split in the file's name, or else in the nearest directory name that has one.

    Return None if no name has a split keyword, or if that name has keywords of several splits.
    """
    for name in (path.stem, *reversed(path.parts[:-1])):
        if splits := find_splits(SHARD_SUFFIX.sub("", name)):
            return splits.pop() if len(splits) == 1 else None
    return None


def _expand_explicit_path(split: str, path: Path) -> list[Path]:
    files = expand_table_path(path)
    if not files:
        raise PipelineError(
            f"--{split}-table {path}: there is no such table. Specify a file, a directory of "
            "tables or a glob pattern."
        )
    return files


def _probe_header(
    path: Path, overrides: ColumnOverrides, accept_headerless: bool = False
) -> bool | None:
    try:
        return has_question_header(path, overrides, accept_headerless)
    except PipelineError:
        return None


def _select_headerless_files(
    files: Sequence[Path],
    question_files: Sequence[Path],
    directory: Path,
    overrides: ColumnOverrides,
    explicit_splits: Collection[str],
) -> list[Path]:
    """Return the question tables without a header, for the splits that have no other table."""

    def get_split(path: Path) -> str:
        return infer_split(path.relative_to(directory)) or "train"

    covered_splits = {*explicit_splits, *map(get_split, question_files)}
    uncovered_files = [path for path in files if get_split(path) not in covered_splits]
    probe_header = cache(partial(_probe_header, overrides=overrides, accept_headerless=True))
    candidates = _select_question_files(
        [*question_files, *uncovered_files], directory, probe_header
    )
    return [path for path in candidates if path not in question_files and probe_header(path)]


def _select_question_files(
    files: Sequence[Path], directory: Path, probe_header: HeaderProbe
) -> list[Path]:
    """Return the files to read as question tables, searching one directory level at a time.

    Once a train table is found, a deeper file counts only if it is in a directory named after a
    split that has no table yet. This ignores copies such as backup/test.csv.
    """
    selected: list[Path] = []
    for depth in range(SEARCH_DEPTH + 1):
        level = [path for path in files if len(path.relative_to(directory).parent.parts) == depth]
        covered_splits = {infer_split(path.relative_to(directory)) or "train" for path in selected}
        if "train" in covered_splits:
            level = [
                path
                for path in level
                if _infer_directory_split(path, directory) not in (None, *covered_splits)
            ]
        selected += _filter_question_files(level, probe_header)
    return selected


def _infer_directory_split(path: Path, directory: Path) -> str | None:
    """Return the split that the directories between `directory` and the file `path` indicate."""
    return infer_split(path.relative_to(directory).with_name("_"))


def _filter_question_files(files: Sequence[Path], probe_header: HeaderProbe) -> list[Path]:
    """Return the files that have a question header, or whose name suggests that they should.

    The latter are included so that reading them reports an error instead of dropping a split.
    """
    confirmed = {
        path
        for path in files
        if (_is_named_after_split(path) and not _has_generic_suffix(path)) or probe_header(path)
    }
    confirmed_suffixes = {path.suffix for path in confirmed}
    return [
        path
        for path in files
        if path in confirmed
        or (_is_named_after_split(path) and path.suffix in confirmed_suffixes)
        or (probe_header(path) is None and infer_split(Path(path.name)))
    ]


def _select_probable_table(files: Sequence[Path], probe_header: HeaderProbe) -> Path:
    """Return the file most likely intended as the table, so that reading it reports the cause."""
    return min(files, key=lambda path: (_has_generic_suffix(path), probe_header(path) is not None))


def _group_by_split(
    files: Sequence[Path], directory: Path
) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the files by inferred split, and the files whose path indicates no split."""
    files_by_split: dict[str, list[Path]] = {}
    unassigned = []
    for path in files:
        split = infer_split(path.relative_to(directory))
        if split is None:
            unassigned.append(path)
        else:
            files_by_split.setdefault(split, []).append(path)
    return files_by_split, unassigned


def _assign_train_split(
    files_by_split: dict[str, list[Path]], unassigned: list[Path], require_train: bool
) -> dict[str, list[Path]]:
    """Return `files_by_split`, with a train split added if no name indicates one."""
    if unassigned and "train" in files_by_split:
        raise PipelineError(
            f"{format_items(unassigned)} has questions, but its name indicates no split. Select "
            f"the tables with {TABLE_FLAGS}, or move the file out of the data directory."
        )
    if unassigned:
        return files_by_split | {"train": unassigned}
    if require_train and len(files_by_split) == 1:
        [files] = files_by_split.values()
        return {"train": files}  # the only table is the train table, regardless of its name
    return files_by_split


def _require_single_table(split: str, files: Sequence[Path]) -> None:
    """Raise `PipelineError` unless `files` are the shards of one table."""
    if len(set(map(_get_shard_group, files))) > 1:
        raise PipelineError(
            f"{format_items(files)} could each be the {split} table. Choose with {TABLE_FLAGS}; "
            "a pattern such as 'train*.csv' joins several."
        )


def _get_shard_group(path: Path) -> object:
    """Return a key that is equal for a table's shards, and for an ImageFolder's metadata files."""
    if path.stem.lower() == "metadata":
        return path.name
    stem = SHARD_SUFFIX.sub("", path.stem)
    if path.suffix == ".parquet" and PARQUET_PART_STEM.fullmatch(stem):
        stem = ""
    return path.parent, stem, path.suffix


def _is_named_after_split(path: Path) -> bool:
    """Return whether the file's whole stem, apart from a shard suffix, is a split keyword."""
    return is_split_name(SHARD_SUFFIX.sub("", path.stem))


def _has_generic_suffix(path: Path) -> bool:
    return path.suffix.lower() in GENERIC_SUFFIXES
