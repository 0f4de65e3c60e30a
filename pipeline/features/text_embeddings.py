"""Computing, storing and reading a frozen text model's embeddings of distinct texts.

In the HDF5 file, text `i` of `texts` occupies the rows `starts[i]:starts[i + 1]` of `states`: one
row per token, followed by the pooled embedding of the entire text.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vqaflow.extract.config.base import TEXT_EMBEDDINGS_VERSION
from vqaflow.extract.text.encoders import TextModel, is_siglip, load_text_model
from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.io.files import check_free_space
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, read_strings
from vqaflow.pipeline.io.iteration import iter_chunks
from vqaflow.pipeline.io.partial_file import PartialFile, PartialFileWriter
from vqaflow.pipeline.io.raw_datasets import RawDatasetReader
from vqaflow.pipeline.runtime.devices import choose_device, choose_extraction_dtype, use_device
from vqaflow.pipeline.settings.schema import Precision

SHARD_SIZE = 1024  # texts per shard: about 30 seconds on one CPU core
ANSWER_PROMPT = "a photo of {}"
OUT_OF_MEMORY_ADVICE = "choose a smaller --text-model"


def open_text_model(name: str, device_name: str, precision: Precision) -> TextModel:
    """Load a text model in the extraction dtype for `precision`.

    Models other than SigLIP use fp32 instead of fp16, in which some of them overflow.
    """
    device = choose_device(device_name)
    dtype = choose_extraction_dtype(precision, device, supports_int8=is_siglip(name))
    if dtype == torch.float16 and not is_siglip(name):
        dtype = torch.float32
    with use_device(device, dtype, OUT_OF_MEMORY_ADVICE):
        return load_text_model(name, device, dtype)


def make_answer_prompts(answers: Iterable[str]) -> list[str]:
    """Return the texts whose embeddings represent `answers`."""
    return [ANSWER_PROMPT.format(answer) for answer in answers]


class TextEmbeddingStore(ExitStack):
    """An open text embeddings file, as a context manager. It implements `TokenEmbeddingStore`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        file = self.enter_context(open_hdf5(path))
        self.weights_id: str = json.loads(file.attrs["origin"])["weights_id"]
        self.starts: np.ndarray = file["starts"][:]
        self.width: int = file["states"].shape[1]
        self._index_by_text = {text: i for i, text in enumerate(read_strings(file, "texts"))}
        self._reader = RawDatasetReader(file["states"])

    def __contains__(self, text: str) -> bool:
        return text in self._index_by_text

    def find_rows(self, texts: Sequence[str]) -> np.ndarray:
        """Return the index of each of `texts` in the file."""
        return np.fromiter(map(self._index_by_text.__getitem__, texts), int, len(texts))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the concatenated [tokens, C] fp16 embeddings of the texts with these indices."""
        return self._reader.read_ranges(self.starts[rows], self.starts[rows + 1])

    def read_pooled(self, texts: Sequence[str]) -> np.ndarray:
        """Return the [len(texts), C] pooled embeddings of `texts`."""
        last_rows = self.starts[self.find_rows(texts) + 1] - 1
        return self._reader.read_ranges(last_rows, last_rows + 1)


def write_text_embeddings(
    output_path: Path,
    model: TextModel,
    texts: Iterable[str],
    max_tokens: int,
    reusable_paths: Iterable[Path] = (),
) -> None:
    """Embed each distinct text, resuming from the shards that are already in `output_path`.

    Args:
        output_path: The HDF5 file to write.
        model: The frozen text model.
        texts: The texts, in any order and with any duplicates.
        max_tokens: Longer texts are truncated to this many tokens.
        reusable_paths: Embeddings files from which to copy texts instead of encoding them. Those
            of another model, dtype or `max_tokens` are ignored.
    """
    # Sorting by length minimizes the padding in the model's batches.
    distinct_texts = sorted(set(texts), key=lambda text: (len(text), text))
    provenance = {
        "weights_id": model.weights_id,
        "dtype": str(model.dtype),
        "tokens": max_tokens,
        "version": TEXT_EMBEDDINGS_VERSION,
    }
    partial_file = PartialFile(output_path, output_path.with_name(f"{output_path.name}.done"))
    if _read_provenance(output_path) != provenance or not partial_file.can_resume("texts"):
        _create_file(partial_file, model, distinct_texts, max_tokens, provenance)
    with open_hdf5(output_path) as file:
        writer = PartialFileWriter(partial_file, ["states"], {"states": file["starts"][:]})
    check_free_space(output_path.parent, writer.count_pending_bytes(), "Embedding texts")

    text_count = len(distinct_texts)
    completed_count = text_count - len(partial_file.find_pending())
    with (
        ExitStack() as stack,
        use_device(model.device, model.dtype, OUT_OF_MEMORY_ADVICE),
        make_progress_bar(
            "Embedding texts", "text", total=text_count, initial=completed_count
        ) as bar,
    ):
        reusable_stores = [
            stack.enter_context(TextEmbeddingStore(path))
            for path in reusable_paths
            if _read_provenance(path) == provenance
        ]
        for shard in writer.iter_pending_shards(SHARD_SIZE):
            shard_texts = [distinct_texts[index] for index in shard]
            embeddings = _embed_texts(model, shard_texts, max_tokens, reusable_stores)
            writer.write({index: {"states": embeddings[distinct_texts[index]]} for index in shard})
            bar.update(len(shard))


def _embed_texts(
    model: TextModel,
    texts: Sequence[str],
    max_tokens: int,
    reusable_stores: Sequence[TextEmbeddingStore],
) -> dict[str, np.ndarray]:
    """Return each text's embeddings, from the first store that has them or else from `model`."""
    embeddings = {}
    for store in reusable_stores:
        for text in texts:
            if text in store and text not in embeddings:
                embeddings[text] = store.read(store.find_rows([text]))
    new_texts = [text for text in texts if text not in embeddings]
    for text, tensor in zip(new_texts, model.read(new_texts, max_tokens), strict=True):
        embeddings[text] = tensor.numpy()
    return embeddings


def _read_provenance(path: Path) -> dict[str, Any] | None:
    try:
        with open_hdf5(path) as file:
            return json.loads(file.attrs["origin"])
    except HDF5_READ_ERRORS:
        return None


def _create_file(
    partial_file: PartialFile,
    model: TextModel,
    texts: list[str],
    max_tokens: int,
    provenance: dict[str, Any],
) -> None:
    lengths = []
    for chunk in iter_chunks(texts, 8 * SHARD_SIZE):  # bounds the tokenizer's memory
        lengths += model.count_rows(chunk, max_tokens)
    starts = np.cumsum([0, *lengths])
    partial_file.create(
        len(texts),
        datasets={"states": ((int(starts[-1]), model.width), np.dtype("<f2"))},
        attributes={"origin": json.dumps(provenance)},
        fields={"texts": texts, "starts": starts},
    )
