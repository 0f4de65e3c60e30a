"""Resolve the image cells of a table to files, and identify each image by its content hash."""

import filecmp
import os
import posixpath
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.extract.config.base import IMAGE_SUFFIXES
from vqaflow.pipeline.data.datasets.foreign_paths import (
    ABSOLUTE_PATH,
    ForeignPathMatcher,
    fold_name,
)
from vqaflow.pipeline.data.datasets.image_index import ImageIndex, make_bad_images_error
from vqaflow.pipeline.data.tables.discovery import infer_split
from vqaflow.pipeline.data.tables.rows import EmbeddedImage
from vqaflow.pipeline.data.tables.table import Table
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.containers import list_files
from vqaflow.pipeline.io.fingerprints import ContentHasher, hash_content

# Fuzzy matching is slow, so it is limited to this many missing names and candidate files.
MAX_SUGGESTED_NAMES = 5
MAX_COMPARED_FILES = 20_000
MAX_NAME_CHARACTERS = 200  # of a name that is fuzzy-matched or printed
URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# A file name's stem that is a number, or that ends with a number of COCO's twelve digits.
NUMBERED_STEM = re.compile(r"(?:.*_(?=[0-9]{12}$))?([0-9]{1,20})")


class ResolvedImage(NamedTuple):
    """The location and content hash of an image that a table refers to."""

    name: str  # unique within the data set; the table's spelling unless another image has it
    content_hash: int  # for a missing image, the hash of its name
    container: Path  # the data directory, or a table file
    member: str | None  # the location within `container`; None for a missing image


class _SuffixMatch(NamedTuple):
    """An image file whose path ends with a name from a table."""

    prefix: str  # the directories before the matched name: empty, or ending with "/"
    file: str  # the path relative to the data directory


class ImageResolver:
    """Resolves image names for all tables of one data directory, and keeps the names unique."""

    def __init__(self, directory: Path, hasher: ContentHasher) -> None:
        self.directory = directory
        self.hasher = hasher
        self._target_by_name: dict[str, str | int] = {}  # a file, or an embedded image's hash
        self._embedded_name_by_hash: dict[int, str] = {}
        self._problem_by_name: dict[str, str] = {}  # for names with several possible files

    def resolve_table(self, table: Table) -> list[ResolvedImage]:
        """Return the image of each entry of `table`. A missing image is not an error here.

        Raises:
            PipelineError: An image cell is a URL, or a file outside the data directory.
        """
        table_prefix = self._get_table_prefix(table.path)
        row_by_cell: dict[str, int] = {}
        for entry in table.entries:
            if isinstance(entry.image, str):
                row_by_cell.setdefault(entry.image, entry.row)
        name_by_cell = {cell: self._normalize_path(cell, table_prefix) for cell in row_by_cell}
        names = list(dict.fromkeys(name_by_cell.values()))
        foreign_files = self._find_foreign_files(list(filter(ABSOLUTE_PATH.match, names)))
        for cell, name in name_by_cell.items():
            if problem := self._check_location(cell, name, foreign_files.get(name)):
                raise PipelineError(f"{table.path}, row {row_by_cell[cell]}: {problem}")

        split = infer_split(Path(table_prefix, table.path.name))
        local_names = [name for name in names if name not in foreign_files]
        file_by_name = self._find_files(local_names, table_prefix, split) | foreign_files
        image_by_name = self._hash_files(file_by_name, table_prefix)
        return [
            image_by_name[name_by_cell[entry.image]]
            if isinstance(entry.image, str)
            else self._resolve_embedded_image(entry.image)
            for entry in table.entries
        ]

    def make_missing_images_error(self, images: Sequence[ResolvedImage]) -> PipelineError:
        """Return an error that lists the missing and the corrupt ones among `images`.

        If most are missing, the likely cause is a wrong setting, so list only the first few.
        """
        causes = self._explain_missing([image.name for image in images if not image.member])
        if len(causes) <= max(len(images) / 2, MAX_SUGGESTED_NAMES):
            index = build_image_index([image for image in images if image.member])
            return make_bad_images_error(causes | index.find_unreadable(), len(images))
        lines = [
            f"{len(causes):,} of {len(images):,} images are missing. Check --data-dir and the "
            "image column (--columns image=NAME). The first missing images are:"
        ]
        for name, cause in list(causes.items())[:MAX_SUGGESTED_NAMES]:
            lines.append(f"  {name[:MAX_NAME_CHARACTERS]}: {cause}")
        return PipelineError("\n".join(lines))

    def _explain_missing(self, names: Sequence[str]) -> dict[str, str]:
        """Return a cause for each missing name, with similar file names for the first few."""
        causes = dict.fromkeys(names, f"it is not in {self.directory}")
        for name in names[:MAX_SUGGESTED_NAMES]:
            similar_files = get_close_matches(
                name[:MAX_NAME_CHARACTERS], self._image_files[:MAX_COMPARED_FILES], 2, cutoff=0.5
            )
            if similar_files:
                causes[name] += f", which has {' and '.join(similar_files)}"
        for name in self._problem_by_name.keys() & names:
            causes[name] = self._problem_by_name[name]
        return causes

    def _get_table_prefix(self, table_path: Path) -> str:
        """Return the table's subdirectory of the data directory with a trailing "/", or ""."""
        if not table_path.is_relative_to(self.directory) or table_path.parent == self.directory:
            return ""
        return f"{table_path.parent.relative_to(self.directory).as_posix()}/"

    def _normalize_path(self, cell: str, table_prefix: str) -> str:
        """Return the path in `cell` as a POSIX path, relative to the directory if it is within it.

        An absolute path may reach the data directory through symbolic links. A path that starts
        with ".." is relative to the table.
        """
        name = posixpath.normpath(cell.replace("\\", "/"))
        if name.startswith("/"):
            name = name.removeprefix(f"{self.directory.as_posix()}/")
        if name.startswith("/"):
            for parent in reversed(Path(name).parents):
                real_parent = Path(os.path.realpath(parent))
                if real_parent.is_relative_to(self.directory):
                    relative_parent = real_parent.relative_to(self.directory)
                    return (relative_parent / Path(name).relative_to(parent)).as_posix()
        if name.split("/")[0] == "..":
            name = posixpath.normpath(table_prefix + name)
        return name

    def _find_foreign_files(self, paths: list[str]) -> dict[str, str | None]:
        """Map each absolute path that is not within the directory to a file that is, or to None."""
        if not paths:
            return {}
        file_by_path = self._foreign_matcher.match_paths(paths)
        for path, problem in self._foreign_matcher.problems.items():
            self._problem_by_name[path] = f"{problem}. Use a path relative to {self.directory}"
        return {path: file_by_path.get(path) for path in paths}

    def _check_location(self, cell: str, name: str, foreign_file: str | None) -> str | None:
        """Return the problem with a `cell` that is a URL or leaves the directory, or else None.

        A file outside the directory is accepted if its match `foreign_file` is a copy of it.
        """
        if scheme := URL_SCHEME.match(cell):
            return (
                f"the image is a URL ({scheme[0]}...), and vqaflow downloads no image of a table. "
                f"Save the images in {self.directory}, and list their paths instead."
            )
        is_outside = name.partition("/")[0] == ".."
        if name.startswith("/") and os.path.exists(name):
            is_outside = not (foreign_file and filecmp.cmp(name, self.directory / foreign_file))
        if is_outside:
            return f"{cell} is outside {self.directory}. Use an image path within that directory."
        return None

    def _hash_files(
        self, file_by_name: dict[str, str | None], table_prefix: str
    ) -> dict[str, ResolvedImage]:
        """Return the image of each normalized name. A foreign path takes its file's name."""
        files = [file for file in file_by_name.values() if file]
        hashes = self.hasher.compute_content_hashes([f"{self.directory}/{file}" for file in files])
        hash_by_file = dict(zip(files, hashes, strict=True))
        images = {}
        for name, file in file_by_name.items():
            spelling = file if file and ABSOLUTE_PATH.match(name) else name
            unique_name = self._register_name([spelling, file or table_prefix + name], file or name)
            content_hash = hash_by_file[file] if file else hash_content(name.encode())
            images[name] = ResolvedImage(unique_name, content_hash, self.directory, file)
        return images

    def _resolve_embedded_image(self, image: EmbeddedImage) -> ResolvedImage:
        """Give all embedded copies of an image the same name, so that it is extracted once."""
        content_hash = image.content_hash
        if content_hash not in self._embedded_name_by_hash:
            candidates = [f"{content_hash:016x}"]
            if image.name and image.name.isprintable():
                candidates.insert(0, image.name)
            self._embedded_name_by_hash[content_hash] = self._register_name(
                candidates, content_hash
            )
        name = self._embedded_name_by_hash[content_hash]
        return ResolvedImage(name, content_hash, image.file, image.member)

    def _register_name(self, candidates: list[str], target: str | int) -> str:
        """Register and return the first candidate name that no other target has.

        If all are in use, prefix the last one with "./" until it is unique.
        """
        for name in candidates:
            if self._target_by_name.setdefault(name, target) == target:
                return name
        return self._register_name([f"./{candidates[-1]}"], target)

    def _find_files(
        self, names: list[str], table_prefix: str, split: str | None
    ) -> dict[str, str | None]:
        """Map each name to a path relative to the data directory, or to None.

        Try exact paths first, then files whose path ends with the name, and then numbered files.
        """
        prefixes = list(dict.fromkeys([table_prefix, f"{table_prefix}images/", "", "images/"]))
        file_by_name = {name: self._find_exact_file(name, prefixes) for name in names}
        unresolved_names = [name for name in names if not file_by_name[name]]
        if not unresolved_names:
            return file_by_name

        matches_by_name = {name: self._find_matches(name) for name in names}
        # If directories reuse file names, a match in an unrelated directory is a different image.
        are_names_reused = any(
            len({match.prefix for match in matches}) > 1 for matches in matches_by_name.values()
        )
        for name in unresolved_names:
            matches = matches_by_name[name]
            all_files = [match.file for match in matches]
            files = _select_closest(matches, prefixes, split) if are_names_reused else all_files
            if len(files) == 1:
                file_by_name[name] = files[0]
            elif len(matches) > 1:
                candidates = format_items(files or all_files, 3)
                self._problem_by_name[name] = (
                    f"the name matches several files: {candidates}. Use the full path"
                )
        return file_by_name

    def _find_matches(self, name: str) -> list[_SuffixMatch]:
        """Return the files whose path ends with `name`, or else with its number, zero-padded."""
        folded_name = fold_name(name)
        if matches := self._suffix_index.get(folded_name):
            return matches
        stem, extension = posixpath.splitext(folded_name)
        if not stem.isdecimal():
            return []
        numbered_files = self._number_index.get(stem.lstrip("0"), [])
        return [match for match in numbered_files if match.file.lower().endswith(extension)]

    def _find_exact_file(self, name: str, prefixes: Sequence[str]) -> str | None:
        for prefix in prefixes:
            if os.path.isfile(f"{self.directory}/{prefix}{name}"):
                return prefix + name
        return None

    @cached_property
    def _image_files(self) -> list[str]:
        files = list_files(self.directory)
        return [file for file in files if posixpath.splitext(file)[1].lower() in IMAGE_SUFFIXES]

    @cached_property
    def _suffix_index(self) -> dict[str, list[_SuffixMatch]]:
        """The image files by each case-folded suffix of their path, with and without extension."""
        index: dict[str, list[_SuffixMatch]] = {}
        for file in self._image_files:
            parts = file.split("/")
            for start in range(len(parts)):
                match = _SuffixMatch("/".join([*parts[:start], ""]), file)
                suffix = fold_name("/".join(parts[start:]))
                for key in (suffix, posixpath.splitext(suffix)[0]):
                    index.setdefault(key, []).append(match)
        return index

    @cached_property
    def _number_index(self) -> dict[str, list[_SuffixMatch]]:
        """The image files that are named by a number, by that number without leading zeros."""
        index: dict[str, list[_SuffixMatch]] = {}
        for file in self._image_files:
            name = posixpath.basename(file)
            if number := NUMBERED_STEM.fullmatch(posixpath.splitext(name)[0]):
                match = _SuffixMatch(file.removesuffix(name), file)
                index.setdefault(number[1].lstrip("0"), []).append(match)
        return index

    @cached_property
    def _foreign_matcher(self) -> ForeignPathMatcher:
        return ForeignPathMatcher(self._image_files)


def build_image_index(images: Sequence[ResolvedImage]) -> ImageIndex:
    """Return an index with one row for each of `images`, in the same order."""
    containers = dict.fromkeys(image.container for image in images)
    index_by_container = {path: index for index, path in enumerate(containers)}
    return ImageIndex(
        names=[image.name for image in images],
        members=[image.member or "" for image in images],
        container_of=np.array([index_by_container[image.container] for image in images], int),
        containers=list(map(str, containers)),
    )


def _select_closest(
    matches: Sequence[_SuffixMatch], prefixes: Sequence[str], split: str | None
) -> list[str]:
    """Return the files under the first of `prefixes` that has any, or in `split`'s directory."""
    for prefix in prefixes:
        if files := [match.file for match in matches if match.prefix == prefix]:
            return files
    if not split:
        return []
    # infer_split takes a file's path, so append a placeholder file name.
    return [match.file for match in matches if infer_split(Path(match.prefix, "_")) == split]
