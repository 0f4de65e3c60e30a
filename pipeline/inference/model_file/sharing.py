"""Lists the training text of a model file, and copies the file without what is private."""

import json
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import h5py

from vqaflow.pipeline.inference.model_file.blend import BLEND_KEY, DECISIONS_ATTRIBUTE
from vqaflow.pipeline.inference.model_file.metadata import make_invalid_model_error
from vqaflow.pipeline.inference.model_file.training_groups import TRAINING_GROUPS_KEY
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, write_hdf5

# The entries that have training text as JSON. Every array of strings is training text too.
JSON_TEXT_KEYS = ("examples", "repeated_questions", "prior", "untrained_answers")
TOKENIZER_KEY = "tokenizer"  # its text is that of `words`
TEXT_TITLES = {
    "answers": "Answer classes",
    "untrained_answers": "Answer classes",
    "examples": "Training questions",
    "repeated_questions": "Training questions",
    "prior": "Question types, with their most frequent answers",
    "words": "Vocabulary of the questions",
}
LOCATION_PATTERN = re.compile(r"[/\\]|~|\.\.?[/\\]|[A-Za-z]:[/\\]|\w+://")


def read_training_text(path: Path) -> dict[str, list[str]]:
    """Return every string of a model file that may come from its training data, by title."""
    texts: dict[str, list[str]] = {}

    def add_texts(key: str, member: h5py.HLObject) -> None:
        if key in JSON_TEXT_KEYS:
            values = json.loads(member[()])
            if isinstance(values, dict):
                values = [f"{name}: {value}" for name, value in values.items()]
        elif _is_string_dataset(member) and member.ndim:
            values = member.asstr()[()].ravel().tolist()
        else:
            return
        texts.setdefault(TEXT_TITLES.get(key, f"Entry {key}"), []).extend(values)

    with open_hdf5(path) as file:
        file.visititems(add_texts)
    return {title: list(dict.fromkeys(values)) for title, values in texts.items() if values}


def count_training_pairs(path: Path) -> int:
    """Return the number of training rows that a model file's blend stores, or 0 without one."""
    with open_hdf5(path) as file:
        return len(file[BLEND_KEY]["image_indices"]) if BLEND_KEY in file else 0


def write_shareable_copy(source: Path, target: Path) -> list[str]:
    """Copy a model file, with each path or URL among its settings cut to the last component.

    The training groups are left out: their signatures show the images' color layout, and their
    hashes of group labels, such as patient ids, can be guessed. So are the sentences on what
    training decided, which may quote a path. The copy is a new file, because HDF5 does not erase
    the bytes of a deleted entry.

    Returns:
        The paths and URLs that were removed.

    Raises:
        PipelineError: `source` is corrupt.
    """
    locations: list[str] = []

    def copy_attributes(member: h5py.HLObject, copied: h5py.HLObject) -> None:
        for name, value in member.attrs.items():
            if name == DECISIONS_ATTRIBUTE:
                continue
            copied.attrs[name] = _strip_text(value, locations) if isinstance(value, str) else value

    def copy_member(key: str, member: h5py.HLObject) -> None:
        if key.partition("/")[0] == TRAINING_GROUPS_KEY:
            return
        is_text = key in (*JSON_TEXT_KEYS, TOKENIZER_KEY)
        if isinstance(member, h5py.Group):
            copy.create_group(key)
        elif _is_string_dataset(member) and not member.ndim and not is_text:
            copy[key] = _strip_text(member.asstr()[()], locations)
        else:
            copy.create_dataset(key, data=member[()], dtype=member.dtype)
        copy_attributes(member, copy[key])

    with open_hdf5(source) as file, write_hdf5(target) as copy:
        try:
            copy_attributes(file, copy)
            file.visititems(copy_member)
        except HDF5_READ_ERRORS as error:
            raise make_invalid_model_error(source, error) from error
    return list(dict.fromkeys(locations))


def _strip_locations(value: Any, locations: list[str]) -> Any:
    """Return a JSON value with each path or URL cut to its last component.

    The originals are appended to `locations`.
    """
    if isinstance(value, dict):
        return {key: _strip_locations(item, locations) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_locations(item, locations) for item in value]
    if not isinstance(value, str) or not LOCATION_PATTERN.match(value):
        return value
    locations.append(value)
    # A URL's authority may have credentials, and its query a signature.
    path = re.sub(r"^\w+://[^/]*([^?#]*).*", r"\1", value, flags=re.DOTALL)
    return PureWindowsPath(path).name or "removed"


def _strip_text(text: str, locations: list[str]) -> str:
    """Apply `_strip_locations` to a JSON object or array in `text`, or else to `text` itself."""
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(_strip_locations(json.loads(text), locations))
    return _strip_locations(text, locations)


def _is_string_dataset(member: h5py.HLObject) -> bool:
    return isinstance(member, h5py.Dataset) and h5py.check_string_dtype(member.dtype) is not None
