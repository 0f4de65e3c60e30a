"""Splits texts into chunks for a text model, and joins the chunks' embeddings. Imports no torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from tokenizers import Tokenizer

from vqaflow.extract.text.bpe_index import BpeIndex

TOKENS_PER_BATCH = {"cpu": 256, "cuda": 32_768}  # a larger batch exceeds the CPU cache

Chunk = tuple[int, ...]  # the token IDs of one forward pass
# Maps [B, P] padded token IDs and the unpadded length T to fp16 token embeddings [B, >=T, C] and
# chunk embeddings [B, C].
BatchEncoder = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class TextPreprocessing:
    """The input that a text model expects."""

    positions: int  # the maximum token count of a chunk
    lowercase: bool = False
    pad_token_id: int | None = None  # if set, every chunk is padded to `positions` tokens


class TextChunker:
    """Tokenizes and batches texts, which may be longer than one chunk. It is thread-safe.

    Args:
        tokenizer: The text model's tokenizer, or the base tokenizer of `index`.
        preprocessing: The text model's input format.
        index: The vocabulary and the merges, if `tokenizer` lacks them.
    """

    def __init__(
        self, tokenizer: Tokenizer, preprocessing: TextPreprocessing, index: BpeIndex | None = None
    ) -> None:
        self._index = index
        self.tokenizer = tokenizer
        self.preprocessing = preprocessing
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a literal "<pad>" is tokenized as text
        self._lock = threading.Lock()  # each call reconfigures the tokenizer

    def serialize_tokenizer(self) -> str:
        """Return the tokenizer as JSON, without truncation or padding."""
        with self._lock:
            self.tokenizer.no_truncation()
            return self.tokenizer.to_str()

    def count_rows(self, texts: Sequence[str], max_tokens: int) -> list[int]:
        """Return the row count that `embed_texts` returns for each text."""
        row_counts = []
        for chunks in self._tokenize_chunks(texts, max_tokens):
            token_count = sum(map(len, chunks))
            row_counts.append(min(max_tokens, token_count) + 1)
        return row_counts

    def find_truncated_suffix(self, text: str, max_tokens: int) -> str:
        """Return the part of `text` after its first `max_tokens` tokens, or "" if there is none."""
        normalized_text = self._normalize_text(text)
        with self._lock:
            self._configure_tokenizer([normalized_text], max_tokens)
            encoding = self.tokenizer.encode(normalized_text)
        chunks = [encoding, *encoding.overflowing]
        end_offsets = [end for chunk in chunks for _, end in chunk.offsets]
        if not any(end_offsets[max_tokens:]):  # special tokens have the offset 0
            return ""
        return text[max(end_offsets[:max_tokens]) :].strip()

    def embed_texts(
        self,
        texts: Sequence[str],
        max_tokens: int,
        encode_batch: BatchEncoder,
        device_type: str = "cpu",
    ) -> list[np.ndarray]:
        """Encode each text as an fp16 [T + 1, C] array, in batches that suit `device_type`.

        The rows are the embeddings of the first T <= `max_tokens` tokens, then the embedding of
        the whole text, which is the mean over its chunks.
        """
        chunks_by_text = self._tokenize_chunks(texts, max_tokens)
        distinct_chunks = {chunk for chunks in chunks_by_text for chunk in chunks}
        token_embeddings: dict[Chunk, np.ndarray] = {}
        chunk_embeddings: dict[Chunk, np.ndarray] = {}
        for batch in self._iter_batches(distinct_chunks, TOKENS_PER_BATCH[device_type]):
            token_ids = np.array([self._pad_chunk(chunk) for chunk in batch], np.int64)
            token_outputs, pooled_outputs = encode_batch(token_ids, max(map(len, batch)))
            for row, chunk in enumerate(batch):
                token_embeddings[chunk] = token_outputs[row, : len(chunk)]
                chunk_embeddings[chunk] = pooled_outputs[row]

        results = []
        for chunks in chunks_by_text:
            token_rows = np.concatenate([token_embeddings[chunk] for chunk in chunks])
            text_row = np.mean([chunk_embeddings[chunk] for chunk in chunks], axis=0)
            results.append(np.vstack([token_rows[:max_tokens], text_row]))
        return results

    def _tokenize_chunks(self, texts: Sequence[str], max_tokens: int) -> list[list[Chunk]]:
        """Return the chunks of each text. A chunk without tokens gets the single token ID 0."""
        positions = self.preprocessing.positions
        normalized_texts = [self._normalize_text(text) for text in texts]
        with self._lock:
            self._configure_tokenizer(normalized_texts, max_tokens)
            encodings = self.tokenizer.encode_batch_fast(normalized_texts)
        max_chunks = -(-max_tokens // positions)
        chunks_by_text = []
        for encoding in encodings:
            parts = [encoding, *encoding.overflowing][:max_chunks]
            chunks_by_text.append([tuple(part.ids) or (0,) for part in parts])
        return chunks_by_text

    def _configure_tokenizer(self, texts: Sequence[str], max_tokens: int) -> None:
        self.tokenizer.enable_truncation(min(max_tokens, self.preprocessing.positions))
        if self._index:
            self._index.load_partial_vocabulary(self.tokenizer, texts)

    def _iter_batches(self, chunks: set[Chunk], token_budget: int) -> Iterator[list[Chunk]]:
        """Yield batches of chunks of equal padded length, which need no attention mask."""
        sorted_chunks = sorted(chunks, key=lambda chunk: (len(chunk), chunk))
        for length, group in groupby(sorted_chunks, lambda chunk: len(self._pad_chunk(chunk))):
            group_chunks = list(group)
            batch_size = max(1, token_budget // length)
            for start in range(0, len(group_chunks), batch_size):
                yield group_chunks[start : start + batch_size]

    def _pad_chunk(self, chunk: Chunk) -> Chunk:
        pad_token_id = self.preprocessing.pad_token_id
        if pad_token_id is None:
            return chunk
        return chunk + (pad_token_id,) * (self.preprocessing.positions - len(chunk))

    def _normalize_text(self, text: str) -> str:
        return text.lower() if self.preprocessing.lowercase else text
