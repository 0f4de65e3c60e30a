"""Batches of questions with their image features, reading each image once per epoch.

An image has several questions, and reading it again for each would exceed any disk's bandwidth.
The loader therefore copies a window of images to the device while the previous window is in use,
and assembles the batches of that window's questions on the device.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqaflow.models.layers import Padded
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.data.loading.stores import RegionStore, StoredRegions
from vqaflow.pipeline.data.loading.windows import PADDING_INDEX
from vqaflow.pipeline.io.iteration import prefetch_map

# Token counts are rounded up to a multiple of this, because CPU kernels are planned per shape.
LENGTH_MULTIPLE = 4


class Batch(NamedTuple):
    """B questions of up to T tokens, each with the K regions of its image."""

    questions: Tensor  # [B] question indices in the data set
    regions: Padded  # [B, K, ...]
    tokens: Padded  # [B, T] token ids, or [B, T, C] embeddings
    boxes: Tensor  # [B, K, 4] normalized to [0, 1]
    is_real: Tensor  # [B] bool, false for the questions that only pad the batch

    @property
    def inputs(self) -> tuple[Padded, Padded, Tensor]:
        """The arguments of a network's `forward`."""
        return self.regions, self.tokens, self.boxes

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All tensors as a flat tuple."""
        return self.questions, *self.regions, *self.tokens, self.boxes, self.is_real

    @classmethod
    def from_tensors(cls, tensors: Iterable[Tensor]) -> "Batch":
        """Build a batch from tensors in the order of the `tensors` property."""
        questions, regions, region_mask, tokens, token_mask, boxes, real = tensors
        return cls(questions, Padded(regions, region_mask), Padded(tokens, token_mask), boxes, real)

    def split(self, size: int) -> list["Batch"]:
        """Split into batches of at most `size` questions."""
        chunks = [tensor.split(size) for tensor in self.tensors]
        return [self.from_tensors(tensors) for tensors in zip(*chunks, strict=True)]


def make_network_inputs(
    region_values: Tensor,
    region_mask: Tensor,
    token_values: Tensor,
    token_mask: Tensor,
    boxes: Tensor,
    dtype: torch.dtype,
) -> tuple[Padded, Padded, Tensor]:
    """Return a network's arguments, with region features and token embeddings cast to `dtype`.

    The tensors have the shapes that `Batch` documents. Token ids and boxes keep their dtypes.
    """
    if token_values.is_floating_point():
        token_values = token_values.to(dtype)
    return Padded(region_values.to(dtype), region_mask), Padded(token_values, token_mask), boxes


class Window(NamedTuple):
    """W images and S batches of B questions about them, on the device."""

    regions: StoredRegions  # [W, K, ...]
    boxes: Tensor  # [W, K, 4]
    tokens: Tensor  # [N] token ids or [N, C] embeddings of the window's texts, concatenated
    # [S, 5, B]: each question's index in the data set, its image's index in `regions`, its offset
    # in `tokens`, its token count, and 0 if it is padding or else 1.
    question_table: Tensor
    batch_sizes: list[int]  # [S] without padding, but at least 1
    max_lengths: list[int]  # [S] in tokens, rounded up to LENGTH_MULTIPLE


class _ImageCache(NamedTuple):
    """The most recently loaded images, on the device."""

    rows: np.ndarray
    regions: StoredRegions
    boxes: Tensor


class BatchLoader:
    """Loads a split's questions and image features onto the device, one window at a time.

    Attributes:
        wait_seconds: The total time for which consumers have been blocked on loading.
    """

    def __init__(
        self,
        store: RegionStore,
        image_indices: np.ndarray,
        texts: QuestionInputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """`image_indices` holds the [Q] rows of `store` that the questions refer to."""
        self.store = store
        self.image_indices = image_indices
        self.texts = texts
        self.device = device
        self.dtype = dtype
        self.wait_seconds = 0.0
        self._token_positions = torch.arange(texts.max_length, device=device)
        # Copies on a separate stream do not block training steps. The priority ensures that it is
        # not the pooled stream on which a CUDA graph is captured.
        self._copy_stream = (
            torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        )
        self._image_cache: _ImageCache | None = None

    def copy_with_dtype(self, dtype: torch.dtype) -> "BatchLoader":
        """Return a new loader of the same data that yields `dtype`."""
        return BatchLoader(self.store, self.image_indices, self.texts, self.device, dtype)

    def iter_batches(
        self, batch_indices: Iterable[np.ndarray], *, fixed_shape: bool = False
    ) -> Iterator[Batch]:
        """Yield the batches of each window, prefetching the next window.

        Args:
            batch_indices: One [S, B] array of question indices per window, as
                `iter_batch_indices` yields them.
            filled: Pad every batch to the same shape, as CUDA graphs and compilation require.
        """
        wait_start = time.perf_counter()
        for window in prefetch_map(self._load_window, batch_indices, ahead=1):
            self.wait_seconds += time.perf_counter() - wait_start
            for step in range(len(window.batch_sizes)):
                yield self._gather_batch(window, step, fixed_shape)
            del window  # free it before a third window is loaded
            wait_start = time.perf_counter()

    def _gather_batch(self, window: Window, step: int, fixed_shape: bool) -> Batch:
        size = None if fixed_shape else window.batch_sizes[step]
        max_length = None if fixed_shape else window.max_lengths[step]
        questions, images, token_offsets, lengths, is_real = window.question_table[step, :, :size]
        features, region_mask = window.regions.select_images(images).dequantize(self.dtype)
        boxes = window.boxes.index_select(0, images)

        positions = self._token_positions[:max_length]
        token_mask = positions < lengths[:, None]
        token_indices = token_offsets[:, None] + positions * token_mask
        tokens = window.tokens.index_select(0, token_indices.flatten())
        tokens = tokens.unflatten(0, token_indices.shape)
        inputs = make_network_inputs(features, region_mask, tokens, token_mask, boxes, self.dtype)
        return Batch(questions, *inputs, is_real.bool())

    def _load_window(self, batch_indices: np.ndarray) -> Window:
        if self._copy_stream:
            torch.cuda.set_device(self.device)  # otherwise this thread creates a context on GPU 0
        is_real = batch_indices != PADDING_INDEX
        questions = np.where(is_real, batch_indices, max(0, batch_indices.max()))
        image_rows, images = np.unique(self.image_indices[questions], return_inverse=True)
        text_rows, texts = np.unique(self.texts.text_indices[questions], return_inverse=True)
        text_lengths = self.texts.lengths[text_rows]
        token_offsets = (text_lengths.cumsum() - text_lengths)[texts]
        lengths = text_lengths[texts]
        table = np.stack([questions, images, token_offsets, lengths, is_real], axis=1)

        with torch.cuda.stream(self._copy_stream) if self._copy_stream else nullcontext():
            regions, boxes = self._load_images(image_rows)
            tokens = self._to_device(torch.from_numpy(self.texts.read(text_rows)))
            question_table = self._to_device(torch.from_numpy(table))

        batch_sizes = is_real.sum(1).clip(min=1)
        max_lengths = lengths.max(1)
        max_lengths = max_lengths + -max_lengths % LENGTH_MULTIPLE
        return Window(
            regions, boxes, tokens, question_table, batch_sizes.tolist(), max_lengths.tolist()
        )

    def _load_images(self, rows: np.ndarray) -> tuple[StoredRegions, Tensor]:
        """Return regions and boxes on the device, reusing the last ones if `rows` is unchanged."""
        if self._image_cache is None or not np.array_equal(rows, self._image_cache.rows):
            host_regions = self.store.read_stored(rows, pinned=self._copy_stream is not None)
            boxes = self._to_device(self.store.read_boxes(rows))
            tensors = [self._to_device(tensor) for tensor in host_regions if tensor is not None]
            regions = StoredRegions(*tensors)
            self._image_cache = _ImageCache(rows, regions, boxes)
        return self._image_cache.regions, self._image_cache.boxes

    def _to_device(self, tensor: Tensor) -> Tensor:
        """Copy `tensor` to the device, and block until the copy has finished."""
        device_tensor = tensor.to(self.device)
        if self._copy_stream:
            device_tensor.record_stream(torch.cuda.default_stream(self.device))
        return device_tensor
