from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.tiny_hub import write_siglip
from vqaflow.extract.text.encoders import load_text_model
from vqaflow.pipeline.features import text_embeddings
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore, write_text_embeddings

TEXTS = [f"is it number {index}?" for index in range(11)]


def test_write_text_embeddings_resumes_to_identical_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text_embeddings, "SHARD_SIZE", 3)
    write_siglip(tmp_path / "siglip")
    model = load_text_model("siglip", torch.device("cpu"), torch.float32)
    write_text_embeddings(Path("uninterrupted.h5"), model, TEXTS, 64)
    encode_texts = model.read
    calls = []

    def encode_or_interrupt(texts, max_tokens):
        calls.append(texts)
        if len(calls) in (2, 5):
            raise KeyboardInterrupt
        return encode_texts(texts, max_tokens)

    model.read = encode_or_interrupt
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            write_text_embeddings(Path("resumed.h5"), model, TEXTS[::-1], 64)
    write_text_embeddings(Path("resumed.h5"), model, TEXTS * 2, 64)
    assert len(calls) == 4 + 2  # shards and interruptions
    assert Path("resumed.h5").read_bytes() == Path("uninterrupted.h5").read_bytes()
    with TextEmbeddingStore(Path("resumed.h5")) as store:
        stored = store.read(store.find_rows(TEXTS[::-3]))
    np.testing.assert_allclose(stored, torch.cat(encode_texts(TEXTS[::-3], 64)), atol=5e-3)
