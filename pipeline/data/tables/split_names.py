"""Recognition of a split's name in a file name, a directory name or a cell."""

import re
from functools import lru_cache

SPLIT_KEYWORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validate", "validation", "dev", "development"),
    "test": ("test", "testing", "eval", "evaluation"),
}
SPLIT_BY_KEYWORD = {word: split for split, words in SPLIT_KEYWORDS.items() for word in words}
NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # also splits camelCase
# Only these words may be joined to a keyword, so that "latest" and "values" name no split.
COMPOUND_PART = (
    r"(?:(?:data|sub)?sets?|data|split|list|files?|labels?|annotations?|questions?|answers?|pairs"
    r"|images?|imgs?|v?qa|mini|my|public|private)"
)
COMPOUND_WORD = re.compile(rf"{COMPOUND_PART}?({'|'.join(SPLIT_BY_KEYWORD)}){COMPOUND_PART}?")
# Conventional values of a split column, without separators. "restval" is from Karpathy's splits.
SPLIT_BY_VALUE = {"trainval": "train", "restval": "train", "testdev": "test", "holdout": "test"}


def find_splits(name: str) -> set[str]:
    """Return the splits whose keywords are words of `name`, or parts of compounds: trainset."""
    matches = map(COMPOUND_WORD.fullmatch, _split_words(name))
    return {SPLIT_BY_KEYWORD[match[1]] for match in matches if match}


def is_split_name(name: str) -> bool:
    """Return whether `name` is one keyword, and nothing else."""
    return name.lower() in SPLIT_BY_KEYWORD


@lru_cache(maxsize=256)
def parse_split_value(value: str) -> str | None:
    """Return the split that a cell such as "Training" or "val2014" names, or None."""
    words = _split_words(value)
    if split := SPLIT_BY_VALUE.get("".join(words)):
        return split
    if not {"no", "non", "not"}.isdisjoint(words):
        return None
    splits = find_splits(value)
    return splits.pop() if len(splits) == 1 else None


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in NAME_WORD.findall(name)]
