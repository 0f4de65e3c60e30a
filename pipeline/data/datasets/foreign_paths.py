"""Matches absolute image paths from another machine or server to files in the data directory."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from vqaflow.pipeline.data.tables.discovery import infer_split

ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")  # after backslashes have been replaced
# Label Studio's route for local storage, and the random prefix that it gives an uploaded file.
SERVER_MARKUP = re.compile(r"\?d=|(?<=/)[0-9a-f]{8}-(?=[^/]+$)")


class _Match(NamedTuple):
    """The files that share the longest suffix with a path."""

    depth: int  # the number of path components in that suffix
    files: list[str]


class ForeignPathMatcher:
    """Finds the one file that a path can mean: the file with the longest common suffix.

    Attributes:
        problems: For each path that has candidates but no match, the cause.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self.problems: dict[str, str] = {}
        self._path_by_file: dict[str, str] = {}
        self._files_by_suffix: dict[tuple[str, ...], list[str]] = {}
        for file in files:
            parts = tuple(fold_name(file).split("/"))
            for start in range(len(parts)):
                self._files_by_suffix.setdefault(parts[start:], []).append(file)

    def match_paths(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the file of each of the distinct `paths` that has exactly one.

        Two paths are two images, so a file goes only to the path that matches it best.
        """
        matches = {path: self._find_match(path) for path in paths}
        file_by_path: dict[str, str] = {}
        for path, (_, files) in sorted(matches.items(), key=lambda item: -item[1].depth):
            if len(files) > 1:
                self.problems[path] = f"the path matches both {files[0]} and {files[1]}"
            elif files and (rival := self._path_by_file.setdefault(files[0], path)) != path:
                self.problems[path] = f"the path matches only {files[0]}, as does {rival}"
                if rival in file_by_path and matches[rival].depth == matches[path].depth:
                    del file_by_path[rival]
                    self.problems[rival] = f"the path matches only {files[0]}, as does {path}"
            elif files:
                file_by_path[path] = files[0]
        return file_by_path

    def _find_match(self, path: str) -> _Match:
        split = _infer_directory_split(path)
        for spelling in (path, SERVER_MARKUP.sub("", unquote(path))):
            parts = tuple(fold_name(spelling).split("/"))
            match = _Match(0, [])
            for depth in range(1, len(parts) + 1):
                if parts[-depth:] not in self._files_by_suffix:
                    break
                match = _Match(depth, self._files_by_suffix[parts[-depth:]])
            if match.depth == 1 and split:  # val/1.png is not train/1.png
                files = [
                    file for file in match.files if _infer_directory_split(file) in (None, split)
                ]
                match = _Match(1, files)
            if match.files:
                return match
        return _Match(0, [])


def fold_name(name: str) -> str:
    """Normalize case, which Windows ignores, and accents, which macOS may store decomposed."""
    return unicodedata.normalize("NFKC", name).casefold()


def _infer_directory_split(path: str) -> str | None:
    """Return the split that the name of the file's own directory denotes."""
    return infer_split(Path(posixpath.basename(posixpath.dirname(path)), "_"))
