"""Runs the three graphs of an exported directory on NumPy arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image
from tokenizers import Tokenizer

from vqaflow.extract.errors import make_overflow_error
from vqaflow.extract.text.bpe_index import BpeIndex
from vqaflow.extract.text.chunking import TextChunker, TextPreprocessing
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.backends.base import EncodedQuestion
from vqaflow.pipeline.inference.backends.network_batch import NetworkBatch
from vqaflow.pipeline.inference.backends.onnx.manifest import (
    IMAGE_ENCODER_FILE,
    NETWORK_FILE,
    TEXT_ENCODER_FILE,
    TOKENIZER_FILE,
    TOKENIZER_INDEX_FILE,
    Manifest,
    make_corrupt_export_error,
)
from vqaflow.pipeline.inference.backends.onnx.session import open_session
from vqaflow.pipeline.io.hdf5 import load_fields

IMAGE_ENCODER_OUTPUTS = ("regions", "region_mask", "boxes", "scores", "classes")
TEXT_ENCODER_OUTPUTS = ("token_embeddings", "text_embeddings")


class NetworkOutputs(NamedTuple):
    """The network graph's outputs for B pairs. Its attention maps follow the other fields."""

    logits: np.ndarray  # [B, A]
    probabilities: np.ndarray  # [B, A] their softmax
    image_embeddings: np.ndarray  # [B, C] the means of the region features
    attention: dict[str, np.ndarray]  # named [B, K] weights


class OnnxImageEncoder:
    """The image encoder's graph, which takes one image at a time."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self._manifest = manifest
        self._session = open_session(
            directory / IMAGE_ENCODER_FILE, can_saturate=manifest.can_saturate
        )

    def encode_image(self, image: Image) -> FeatureRow:
        """Return the features of an RGB image, rounded to fp16 as in training."""
        pixels = self._manifest.image.convert_image(image)
        outputs = self._session.run(IMAGE_ENCODER_OUTPUTS, {"pixels": pixels[None]})
        regions, is_valid, boxes, scores, classes = (output[0] for output in outputs)
        regions = regions[is_valid]
        values = {"features": regions}
        if self._manifest.grids:
            values = {"features": regions.mean((1, 2)), "grids": regions}
        if not (np.abs(regions) <= np.finfo(np.float16).max).all():  # also true for NaN
            raise make_overflow_error()
        return {
            **{name: array.astype(np.float16) for name, array in values.items()},
            "boxes": boxes[is_valid] * np.array(image.size * 2, np.float32),
            "scores": scores[is_valid],
            "classes": classes[is_valid],
            "attributes": np.full(len(regions), -1),
            "image_sizes": (image.height, image.width),
            "counts": len(regions),
        }


class OnnxTextEncoder:
    """The frozen text model's tokenizer and graph."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        assert manifest.text
        self._max_tokens = manifest.max_tokens
        self._chunker = _load_chunker(directory, manifest.text)
        self._session = open_session(
            directory / TEXT_ENCODER_FILE, can_saturate=manifest.can_saturate
        )

    def embed_questions(self, questions: Sequence[str]) -> list[EncodedQuestion]:
        """Return the [T, C] fp16 hidden states of each of `questions`."""
        embeddings = self._chunker.embed_texts(questions, self._max_tokens, self._encode_batch)
        return [
            EncodedQuestion(values, self._chunker.find_truncated_suffix(text, self._max_tokens))
            for text, values in zip(questions, embeddings, strict=True)
        ]

    def _encode_batch(self, token_ids: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        tokens, texts = self._session.run(TEXT_ENCODER_OUTPUTS, {"token_ids": token_ids})
        return tokens[:, :length].astype(np.float16), texts.astype(np.float16)


class OnnxNetwork:
    """The network's graph."""

    def __init__(self, directory: Path, attention_names: Sequence[str]) -> None:
        self._attention_names = attention_names
        self._session = open_session(directory / NETWORK_FILE)
        self._input_shapes = {node.name: node.shape for node in self._session.get_inputs()}

    def run_batch(self, batch: NetworkBatch) -> NetworkOutputs:
        """Return the outputs for `batch`."""
        inputs = {name: self._convert_input(name, array) for name, array in batch._asdict().items()}
        logits, probabilities, embeddings, *maps = self._session.run(None, inputs)
        region_count = batch.region_mask.shape[1]
        attention = {
            name: weights[:, :region_count]
            for name, weights in zip(self._attention_names, maps, strict=True)
        }
        return NetworkOutputs(logits, probabilities, embeddings, attention)

    def _convert_input(self, name: str, array: np.ndarray) -> np.ndarray:
        """Cast `array` from fp16, and pad it if the graph has a fixed length."""
        if array.dtype == np.float16:
            array = array.astype(np.float32)
        length = self._input_shapes[name][1]
        if isinstance(length, int) and length > array.shape[1]:
            padding = [(0, 0)] * array.ndim
            padding[1] = (0, length - array.shape[1])
            array = np.pad(array, padding)
        return array


def _load_chunker(directory: Path, preprocessing: TextPreprocessing) -> TextChunker:
    has_index = (directory / TOKENIZER_INDEX_FILE).exists()
    path = directory / (TOKENIZER_INDEX_FILE if has_index else TOKENIZER_FILE)
    try:
        if not has_index:
            return TextChunker(Tokenizer.from_file(str(path)), preprocessing)
        index = BpeIndex(**load_fields(path))
        return TextChunker(Tokenizer.from_str(index.base_tokenizer), preprocessing, index)
    except Exception as error:  # `tokenizers` raises no narrower type
        raise make_corrupt_export_error(path, error) from error
