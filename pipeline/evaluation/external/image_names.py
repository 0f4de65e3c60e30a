"""Matches the image names of two files, which may differ in directory, extension and case."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection

from vqaflow.extract.config.base import IMAGE_SUFFIXES
from vqaflow.pipeline.data.datasets.foreign_paths import fold_name
from vqaflow.pipeline.data.datasets.image_resolver import NUMBERED_STEM


def match_image_names(names: Collection[str], references: Collection[str]) -> dict[str, str]:
    """Map each of the distinct `names` to the one of `references` that it denotes, if any.

    A name matches if it is equal, or else if either path ends with the other. Only if no name
    matches in that way do file names alone decide, because directories may reuse them.
    """
    by_path: dict[str, set[str]] = defaultdict(set)
    by_suffix: dict[str, set[str]] = defaultdict(set)
    by_stem: dict[str, set[str]] = defaultdict(set)
    for reference in references:
        suffixes = _list_suffixes(reference)
        by_path[suffixes[0]].add(reference)
        by_stem[_get_stem(reference)].add(reference)
        for suffix in suffixes:
            by_suffix[suffix].add(reference)

    def find_by_path(name: str) -> set[str]:
        if name in references:
            return {name}
        suffixes = _list_suffixes(name)
        longest_match = next(filter(None, map(by_path.get, suffixes)), None)
        return longest_match or by_suffix[suffixes[0]]

    return _select_unique(names, find_by_path) or _select_unique(
        names, lambda name: by_stem[_get_stem(name)]
    )


def _select_unique(
    names: Collection[str], find_matches: Callable[[str], set[str]]
) -> dict[str, str]:
    matches = {name: find_matches(name) for name in names}
    return {name: min(found) for name, found in matches.items() if len(found) == 1}


def _list_suffixes(name: str) -> list[str]:
    """Return the case-folded path without its extension, then without each leading directory."""
    path = posixpath.normpath(fold_name(name).replace("\\", "/"))
    stem, extension = posixpath.splitext(path)
    parts = (stem if extension in IMAGE_SUFFIXES else path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _get_stem(name: str) -> str:
    """Return the file name without its extension, or the number that names the file, as in COCO."""
    stem = _list_suffixes(name)[-1]
    number = NUMBERED_STEM.fullmatch(stem)
    return str(int(number[1])) if number else stem
