"""Conversion of questions to token ids.

Trained word vocabularies and pretrained subword vocabularies are both a `tokenizers.Tokenizer`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.text.word_splitting import SplittingStyle, build_word_tokenizer
from vqaflow.pipeline.io.iteration import iter_chunks

PAD = "[PAD]"
UNKNOWN = "[UNK]"
MASK = "[MASK]"
CHUNK_SIZE = 8192  # questions
# The id array grows by this many tokens as needed, so that a high token limit costs no memory.
WIDTH_STEP = 32


class TokenizedQuestions(NamedTuple):
    """The token ids of Q questions."""

    ids: np.ndarray  # [Q, T], padded with 0
    lengths: np.ndarray  # [Q]

    @property
    def mask(self) -> np.ndarray:
        """[Q, T], false at the padding."""
        return np.arange(self.ids.shape[1]) < self.lengths[:, None]

    def select_rows(self, indices: np.ndarray) -> "TokenizedQuestions":
        """Return the questions at `indices`."""
        return TokenizedQuestions(self.ids[indices], self.lengths[indices])


def train_word_tokenizer(
    questions: Sequence[str],
    min_count: int,
    base_words: Sequence[str] = (),
    style: SplittingStyle = "vqa",
) -> Tokenizer:
    """Build a word-level tokenizer from the words of `questions`.

    Args:
        questions: The training questions.
        min_count: The number of occurrences that a word needs to enter the vocabulary.
        base_words: The vocabulary of a model to fine-tune. Its words follow the special tokens,
            and precede the new words, which are sorted by descending frequency.
        style: How to split a question into words.
    """
    counts = _count_words(questions, style)
    words = [word for word, count in counts.items() if count >= min_count]
    words.sort(key=lambda word: (-counts[word], word))
    tokens = dict.fromkeys([PAD, UNKNOWN, MASK, *base_words, *words])
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    return build_word_tokenizer(vocabulary, UNKNOWN, style)


def _count_words(questions: Sequence[str], style: SplittingStyle) -> Counter[str]:
    # Few of the millions of space-separated pieces are distinct, so each is normalized only once.
    piece_counts: Counter[str] = Counter()
    for chunk in iter_chunks(questions, CHUNK_SIZE):
        piece_counts.update(" ".join(chunk).split(" "))
    splitter = build_word_tokenizer({UNKNOWN: 0}, UNKNOWN, style)
    word_counts: Counter[str] = Counter()
    for piece, count in piece_counts.items():
        normalized = splitter.normalizer.normalize_str(piece)
        for word, _ in splitter.pre_tokenizer.pre_tokenize_str(normalized):
            word_counts[word] += count
    return word_counts


def get_vocabulary(tokenizer: Tokenizer) -> list[str]:
    """Return the tokens in the order of their ids."""
    id_by_token = tokenizer.get_vocab()
    return sorted(id_by_token, key=id_by_token.__getitem__)


def encode_questions(
    tokenizer: Tokenizer, questions: Sequence[str], max_tokens: int, *, quiet: bool = False
) -> TokenizedQuestions:
    """Return the first `max_tokens` token ids of each question.

    A question without tokens becomes one unknown token. The call leaves `tokenizer` without
    padding and truncating at `max_tokens`. `quiet` hides the progress bar.
    """
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    distinct_questions = list(dict.fromkeys(questions))
    distinct_count = len(distinct_questions)
    id_lists = make_progress_bar(
        "Tokenizing",
        "question",
        _iter_token_ids(tokenizer, distinct_questions, max_tokens),
        total=distinct_count,
        disable=quiet or distinct_count == 1,
    )
    ids = np.zeros((distinct_count, min(max_tokens, WIDTH_STEP)), np.int32)
    lengths = np.zeros(distinct_count, np.int32)
    for row, token_ids in enumerate(id_lists):
        row_ids = token_ids or [tokenizer.token_to_id(UNKNOWN)]
        length = len(row_ids)
        if length > ids.shape[1]:
            width = min(max_tokens, math.ceil(length / WIDTH_STEP) * WIDTH_STEP)
            ids = np.pad(ids, ((0, 0), (0, width - ids.shape[1])))
        ids[row, :length] = row_ids
        lengths[row] = length
    row_by_question = {question: row for row, question in enumerate(distinct_questions)}
    rows = np.fromiter(map(row_by_question.get, questions), int, len(questions))
    return TokenizedQuestions(ids[rows], lengths[rows])


def _iter_token_ids(
    tokenizer: Tokenizer, questions: Sequence[str], max_tokens: int
) -> Iterator[list[int]]:
    if not _encodes_pieces_independently(tokenizer):
        for chunk in iter_chunks(questions, CHUNK_SIZE):
            yield from (encoding.ids for encoding in tokenizer.encode_batch_fast(chunk))
        return
    encode_piece = cache(lambda piece: tokenizer.encode(piece).ids)
    for question in questions:
        token_ids = chain.from_iterable(map(encode_piece, question.split(" ")))
        yield list(islice(token_ids, max_tokens))


def _encodes_pieces_independently(tokenizer: Tokenizer) -> bool:
    """Return whether a question's ids are the concatenated ids of its space-separated pieces."""
    return (
        isinstance(tokenizer.model, models.WordLevel)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.WhitespaceSplit)
        and tokenizer.post_processor is None
    )


def find_unknown_words(tokenizer: Tokenizer, question: str) -> list[str]:
    """Return the distinct out-of-vocabulary words, as `question` spells them.

    Words beyond the tokenizer's current truncation length are ignored.
    """
    encoding = tokenizer.encode(question)
    unknown_id = tokenizer.token_to_id(UNKNOWN)
    words = [
        question[start:end]
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        if token_id == unknown_id
    ]
    return list(dict.fromkeys(words))


def find_truncated_suffix(tokenizer: Tokenizer, question: str, max_tokens: int) -> str:
    """Return the text of `question` after its first `max_tokens` tokens, or "" if it fits."""
    tokenizer.enable_truncation(max_tokens)
    encoding = tokenizer.encode(question)
    if not count_truncated(tokenizer, [question], max_tokens):
        return ""
    end_offset = max((end for _, end in encoding.offsets), default=0)
    return question[end_offset:].strip()


def count_truncated(tokenizer: Tokenizer, questions: Sequence[str], max_tokens: int) -> int:
    """Count the questions with more than `max_tokens` tokens, and set that truncation length."""
    lengths = encode_questions(tokenizer, questions, max_tokens + 1, quiet=True).lengths
    tokenizer.enable_truncation(max_tokens)
    return int((lengths > max_tokens).sum())
