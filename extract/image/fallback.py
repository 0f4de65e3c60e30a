"""Recovers from half-precision overflow during extraction."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from PIL.Image import Image

from vqaflow.extract.errors import NonFiniteOutputError
from vqaflow.extract.image.base import ImageEncoder, Prepared, Regions, are_finite

log = logging.getLogger("vqaflow")


class Fp32FallbackEncoder(ImageEncoder):
    """Wraps a half-precision encoder, and encodes a batch again in fp32 if its output overflows.

    Args:
        half_encoder: The fp16 or bf16 encoder.
        load_fp32_encoder: Returns the same encoder in fp32. Called at the first overflow.
    """

    def __init__(
        self, half_encoder: ImageEncoder, load_fp32_encoder: Callable[[], ImageEncoder]
    ) -> None:
        super().__init__(half_encoder.settings, "", half_encoder.device, half_encoder.dtype)
        self.half_encoder = half_encoder
        self.weights_id = half_encoder.weights_id
        self.fused = half_encoder.fused
        self.batch_size = half_encoder.batch_size
        self.shard_size = half_encoder.shard_size
        self._load_fp32_encoder = load_fp32_encoder
        self._fp32_encoder: ImageEncoder | None = None
        self._fp32_lock = threading.Lock()

    def prepare(self, image: Image) -> Prepared:
        return self.half_encoder.prepare(image)

    def get_canvas_size(self, image: Prepared) -> tuple[int, int]:
        return self.half_encoder.get_canvas_size(image)

    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        with suppress(NonFiniteOutputError):
            regions = self.half_encoder.encode_batch(images)
            if are_finite(regions):
                return regions
        log.info("A batch of %d images overflowed in %s; retrying in fp32", len(images), self.dtype)
        with self._fp32_lock:  # one batch at a time, because fp32 takes twice the memory
            if self._fp32_encoder is None:
                self._fp32_encoder = self._load_fp32_encoder()
            fp32_images = [image._replace(pixels=image.pixels.float()) for image in images]
            return self._fp32_encoder.encode_batch(fp32_images)
