"""Matching of column names against the values of --columns and against default patterns."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

ColumnOverrides = Mapping[str, str]  # the parsed --columns flag: a column name for each role


@lru_cache(maxsize=4096)
def normalize_name(column_name: str) -> str:
    """Return the name in lowercase, with one underscore between words."""
    return "_".join(re.findall(r"[^\W_]+", column_name[:200].casefold()))


def match_override(override: str, column_names: Sequence[str]) -> list[int]:
    """Return the indices of the column named `override`, or of all those it joins with "+"."""
    if not override:
        return []
    if indices := _match_name(override, column_names):
        return indices
    parts = [_match_name(name.strip(), column_names) for name in override.split("+")]
    if not all(parts):
        return []
    return [index for part in parts for index in part]


def match_pattern(pattern: str, column_names: Sequence[str]) -> list[int]:
    """Return the indices of the columns whose normalized name matches `pattern` in full."""
    normalized_names = map(normalize_name, column_names)
    return [index for index, name in enumerate(normalized_names) if re.fullmatch(pattern, name)]


def _match_name(name: str, column_names: Sequence[str]) -> list[int]:
    """Return the indices of the exact matches of `name`, or else of its normalized matches."""
    exact_indices = [index for index, other in enumerate(column_names) if other.strip() == name]
    normalized = normalize_name(name)
    if exact_indices or not normalized:
        return exact_indices
    return [
        index for index, other in enumerate(column_names) if normalize_name(other) == normalized
    ]
