"""Decodes and encodes the images of single questions, and caches the most recent features."""

import os
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL.Image import Image

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import (
    convert_array_to_rgb,
    convert_to_rgb,
    decode_image,
    is_blank,
)
from vqaflow.pipeline.data.datasets.image_index import MAX_IMAGE_BYTES
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.answerer import ImageInput
from vqaflow.pipeline.io.containers import read_file


class ImageFeatureCache:
    """Wraps `encode_images`, so that further questions about an image do not encode it again."""

    def __init__(self, encode_images: Callable[[Sequence[Image]], Iterable[FeatureRow]]) -> None:
        self._encode_images = encode_images
        self._last_file: tuple[bytes, Image, FeatureRow] | None = None
        self._last_batch: dict[object, FeatureRow] = {}

    def load_image(self, source: ImageInput) -> tuple[Image, FeatureRow]:
        """Return the result of `load_images` for one image."""
        return self.load_images([source])[0]

    def load_images(self, sources: Sequence[ImageInput]) -> list[tuple[Image, FeatureRow]]:
        """Return each upright RGB image and its features. The last file is cached by its content.

        Raises:
            PipelineError: A file cannot be decoded. No image has been encoded then.
        """
        last_file = self._last_file  # read once, because another thread may replace it
        loaded: dict[bytes | int, tuple[Image, FeatureRow]] = {}
        if last_file:
            loaded[last_file[0]] = last_file[1:]
        keys: list[bytes | int] = []
        images: dict[bytes | int, Image] = {}
        for source in sources:
            try:
                key = _read_key(source)
                if key not in loaded and key not in images:
                    images[key] = _convert_to_image(key if isinstance(key, bytes) else source)
            except UnreadableImageError as error:
                name = source if isinstance(source, str | os.PathLike) else "The image"
                raise PipelineError(f"{name} cannot be read: {error}.") from error
            keys.append(key)
        rows = self._encode_images(list(images.values())) if images else ()
        for (key, image), features in zip(images.items(), rows, strict=True):
            loaded[key] = image, {**features, "blank": is_blank(image)}
            if isinstance(key, bytes):
                self._last_file = key, *loaded[key]
        return [loaded[key] for key in keys]

    def encode_batch(self, images: Sequence[Image]) -> list[FeatureRow]:
        """Return the features of images of one size, reusing those of the previous call.

        Occlusion produces the same batch for every question about an image.
        """
        keys = [(image.size, sha256(image.tobytes()).digest()) for image in images]
        cached = self._last_batch  # read once, because another thread may replace it
        missing = {key: image for key, image in zip(keys, images, strict=True) if key not in cached}
        encoded = self._encode_images(list(missing.values()))
        rows = cached | dict(zip(missing, encoded, strict=True))
        self._last_batch = {key: rows[key] for key in keys}
        return [rows[key] for key in keys]


def _read_key(source: ImageInput) -> bytes | int:
    """Return the content of an image file, or the identity of an image in memory."""
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source), MAX_IMAGE_BYTES)
    return source if isinstance(source, bytes) else id(source)


def _convert_to_image(source: object) -> Image:
    if isinstance(source, bytes):
        return decode_image(source)
    if isinstance(source, Image):
        return convert_to_rgb(source)
    if hasattr(source, "__array__"):
        return convert_array_to_rgb(np.asarray(source))
    raise UnreadableImageError(
        f"it is of type {type(source).__name__}. Pass a path, bytes, a Pillow image or an array"
    )
