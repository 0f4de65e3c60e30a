"""Hashes the words, bigrams and prefixes of questions. The hashes are part of the model format.

Words are split here and not by the model's tokenizer, which truncates questions, merges rare words
into one token, and may append tokens of its own.
"""

import re
import zlib
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case

UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han
IGNORED_PUNCTUATION = "?!.,;:'\"\u2019\u201c\u201d\u00bf\u3002\uff0c\uff1f"
# A run of letters and digits, or any other single character.
WORD_PATTERN = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]+|[^\s{IGNORED_PUNCTUATION}]")
END_WORD = ""  # follows each question's last word
EMPTY_PREFIX = 0


class HashedQuestions(NamedTuple):
    """The N words of Q questions, concatenated. Each question ends with `END_WORD`."""

    lengths: np.ndarray  # [Q]
    words: np.ndarray  # [N] uint64
    prefixes: np.ndarray  # [N] uint64, of the question up to and including the word

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        """Hash `texts`, ignoring case and sentence punctuation."""
        split_texts = [[*WORD_PATTERN.findall(fold_case(text)), END_WORD] for text in texts]
        all_words = list(chain.from_iterable(split_texts))
        checksums = {word: zlib.crc32(word.encode()) + 1 for word in set(all_words)}
        words = hash_integers(np.fromiter(map(checksums.get, all_words), np.uint64, len(all_words)))
        lengths = np.fromiter(map(len, split_texts), int, len(texts))
        starts = (lengths.cumsum() - lengths).repeat(lengths)
        positions = (np.arange(len(words)) - starts).astype(np.uint64)
        terms = hash_integers(words + positions)
        sums = terms.cumsum()
        return cls(lengths, words, sums - (sums - terms)[starts])

    @property
    def starts(self) -> np.ndarray:
        """The [Q] offsets of the first words."""
        return self.lengths.cumsum() - self.lengths

    @property
    def ends(self) -> np.ndarray:
        """The [Q] offsets of `END_WORD`."""
        return self.lengths.cumsum() - 1

    @property
    def previous_words(self) -> np.ndarray:
        """The [N] hashes of the preceding words, or 0 at the start of a question."""
        return self._get_previous(self.words)

    @property
    def contexts(self) -> np.ndarray:
        """The [N] hashes of the prefixes that precede the words."""
        return self._get_previous(self.prefixes)

    @property
    def bigrams(self) -> np.ndarray:
        """The [N] hashes of the bigrams that end in the words."""
        return hash_integers(self.previous_words) + self.words

    def count_per_question(self, mask: np.ndarray) -> np.ndarray:
        """Return the [Q] numbers of words for which the [N] `mask` is true."""
        return np.add.reduceat(mask.astype(int), self.starts)

    def _get_previous(self, hashes: np.ndarray) -> np.ndarray:
        shifted = np.roll(hashes, 1)
        shifted[self.starts] = EMPTY_PREFIX
        return shifted


def hash_integers(values: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer to a uint64 array."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return values ^ values >> 31


def is_member(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return a mask of the `hashes` that are in `sorted_hashes`, which `np.isin` would sort."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes[np.searchsorted(sorted_hashes, hashes) % len(sorted_hashes)] == hashes
