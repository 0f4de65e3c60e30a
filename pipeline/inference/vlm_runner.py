"""Runs the VLM of a loaded model, on single images and on tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from threading import RLock
from typing import Any

from PIL.Image import Image

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.features.vlm_outputs import VlmJob
from vqaflow.pipeline.inference.backends.resumable_features import extract_resumably
from vqaflow.pipeline.io.fingerprints import compute_fingerprint

CACHED_IMAGE_COUNT = 4  # an encoded image takes tens of megabytes


@dataclass(frozen=True)
class _HashedImage:
    """An image that compares by its pixels, as the key of a cache."""

    size: tuple[int, int]
    digest: bytes
    image: Image = field(compare=False)


class VlmRunner:
    """Caches the states of the most recent images, so that a further question is fast."""

    def __init__(self, vlm: LazyVlm) -> None:
        self.vlm = vlm
        self.lock = RLock()  # concurrent calls would each load or encode
        self._encode_cached = lru_cache(CACHED_IMAGE_COUNT)(self._encode_hashed_image)

    def encode_image(self, image: Image) -> Any:
        """Return the VLM's state for an RGB image."""
        key = _HashedImage(image.size, sha256(image.tobytes()).digest(), image)
        with self.lock:
            return self._encode_cached(key)

    def generate_pair_answers(
        self, images: Sequence[Image], questions: Sequence[str]
    ) -> VlmOutputs:
        """Answer each question about the image at its index, in one batch per run of one image."""
        parts = []
        with self.lock:
            for _, group in groupby(range(len(images)), key=lambda row: id(images[row])):
                rows = list(group)
                state = self.encode_image(images[rows[0]])
                texts = [questions[row] for row in rows]
                parts.append(self.vlm.model.generate_answers(state, texts))
        return VlmOutputs.concatenate(parts)

    @contextmanager
    def write_outputs(
        self, questions: Questions, images: ImageIndex, **options: Any
    ) -> Iterator[Path]:
        """Yield a temporary outputs file, resuming an earlier call. `options` are `VlmJob`'s."""
        job = VlmJob(self.vlm, questions, images, **options)

        def write_file(path: Path, reusable_paths: list[Path]) -> None:
            replace(job, reusable=reusable_paths).write(path)

        key = compute_fingerprint([self.vlm.provenance, sorted(images.containers)])
        with extract_resumably(key, write_file) as path:
            yield path

    def _encode_hashed_image(self, key: _HashedImage) -> Any:
        return self.vlm.model.encode_image(key.image)
