"""The TF-IDF cosine similarity of questions, over hashes of their words and bigrams."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.inference.uncertainty.question_hashing import HashedQuestions

BIGRAM_WEIGHT = 0.3  # relative to a word with the same document frequency
BIGRAM_BIT = np.uint64(1)  # set in the hash of a bigram, and cleared in that of a word


class QuestionTerms(NamedTuple):
    """The T distinct pairs of a question and one of its terms. Each question has at least one."""

    rows: np.ndarray  # [T] question indices
    hashes: np.ndarray  # [T] uint64

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        """Hash the words and bigrams of `texts`, ignoring case and sentence punctuation."""
        hashed = HashedQuestions.from_texts(texts)
        rows = np.tile(np.arange(len(texts), dtype=np.int32).repeat(hashed.lengths), 2)
        hashes = np.concatenate([hashed.words & ~BIGRAM_BIT, hashed.bigrams | BIGRAM_BIT])
        order = np.lexsort((hashes, rows))
        rows, hashes = rows[order], hashes[order]
        is_first = np.append(True, (np.diff(rows) != 0) | (np.diff(hashes) != 0))
        return cls(rows[is_first], hashes[is_first])

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the terms of the questions at the ascending indices `rows`, renumbered from 0."""
        mask = np.isin(self.rows, rows)
        new_rows = np.searchsorted(rows, self.rows[mask]).astype(np.int32)
        return type(self)(new_rows, self.hashes[mask])


class TermIndex:
    """The TF-IDF vectors of N questions, which also define the document frequencies."""

    def __init__(self, terms: QuestionTerms) -> None:
        self._rows = terms.rows
        self._row_count = int(terms.rows.max()) + 1
        self._vocabulary, self._term_ids, self._frequencies = np.unique(
            terms.hashes, return_inverse=True, return_counts=True
        )
        self._weights = self._compute_weights(terms, self._frequencies[self._term_ids])

    def compute_similarities(self, terms: QuestionTerms) -> np.ndarray:
        """Return the [B, N] cosine similarities between B questions and the indexed ones."""
        term_ids = np.searchsorted(self._vocabulary, terms.hashes) % len(self._vocabulary)
        is_known = self._vocabulary[term_ids] == terms.hashes
        weights = self._compute_weights(terms, self._frequencies[term_ids] * is_known)
        # Both matrices are dense in the few terms that the B questions have.
        used_ids, columns = np.unique(term_ids[is_known], return_inverse=True)
        queries = np.zeros((terms.rows.max() + 1, len(used_ids)), np.float32)
        queries[terms.rows[is_known], columns] = weights[is_known]
        is_used = np.isin(self._term_ids, used_ids, kind="table")
        indexed = np.zeros((len(used_ids), self._row_count), np.float32)
        indexed_columns = np.searchsorted(used_ids, self._term_ids[is_used])
        indexed[indexed_columns, self._rows[is_used]] = self._weights[is_used]
        return queries @ indexed

    def _compute_weights(self, terms: QuestionTerms, frequencies: np.ndarray) -> np.ndarray:
        """Return the [T] entries of the questions' unit vectors."""
        weights = 1 + np.log((1 + self._row_count) / (1 + frequencies))
        weights[(terms.hashes & BIGRAM_BIT).astype(bool)] *= BIGRAM_WEIGHT
        return weights / np.sqrt(np.bincount(terms.rows, weights**2))[terms.rows]
