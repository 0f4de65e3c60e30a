"""Batched image encoding: images are loaded ahead in threads, and grouped by canvas size."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from vqaflow.extract.image.base import ImageEncoder, Prepared, Regions
from vqaflow.pipeline.io.iteration import prefetch_map

T = TypeVar("T")
PREFETCHED_BATCHES = 4
MAX_BUFFERED_BATCHES = 6  # bounds memory when few images have the same canvas size
CUDA_STREAM_COUNT = 2  # one batch uses the GPU while the other waits for its boxes on the host


def encode_shards(
    encoder: ImageEncoder,
    shards: Iterable[Sequence[int]],
    load: Callable[[int], Prepared | T],
    postprocess: Callable[[Prepared, Regions], T],
) -> Iterator[tuple[int, T]]:
    """Yield `(row, result)` for every row, finishing each shard before the next.

    The batches depend only on a shard's images, never on timing, so results are reproducible.

    Args:
        encoder: The image encoder.
        shards: The row indices of each shard.
        load: Returns a row's prepared image. Any other value is yielded as that row's result.
        postprocess: Converts an image and its regions to the result, on the host.
    """

    def encode_batch(batch: dict[int, Prepared | T]) -> dict[int, T]:
        images = [item for item in batch.values() if isinstance(item, Prepared)]
        regions = iter(encoder.encode_batch(images) if images else ())
        return {
            row: postprocess(item, next(regions)) if isinstance(item, Prepared) else item
            for row, item in batch.items()
        }

    batches = _iter_batches(encoder, shards, load)
    if encoder.device.type == "cuda":
        batch_results = _map_on_cuda_streams(encode_batch, batches, encoder.device)
    else:
        batch_results = map(encode_batch, batches)
    for results in batch_results:
        yield from results.items()


def _iter_batches(
    encoder: ImageEncoder, shards: Iterable[Sequence[int]], load: Callable[[int], Prepared | T]
) -> Iterator[dict[int, Prepared | T]]:
    """Yield batches, keyed by row, whose images have one canvas size and come from one shard."""

    def load_row(task: tuple[int, bool]) -> tuple[int, bool, Prepared | T]:
        row, is_last_in_shard = task
        return row, is_last_in_shard, load(row)

    batch_size = encoder.batch_size
    tasks = ((row, row == shard[-1]) for shard in shards for row in shard)
    loaded_rows = prefetch_map(load_row, tasks, ahead=PREFETCHED_BATCHES * batch_size)
    buckets: dict[tuple[int, int] | None, dict[int, Prepared | T]] = defaultdict(dict)
    for row, is_last_in_shard, item in loaded_rows:
        canvas = encoder.get_canvas_size(item) if isinstance(item, Prepared) else None
        buckets[canvas][row] = item
        largest = max(buckets, key=lambda key: len(buckets[key]))
        is_buffer_full = sum(map(len, buckets.values())) >= MAX_BUFFERED_BATCHES * batch_size
        if is_buffer_full or len(buckets[largest]) == batch_size:
            yield buckets.pop(largest)
        if is_last_in_shard:
            yield from buckets.values()
            buckets.clear()


def _map_on_cuda_streams(
    encode_batch: Callable[[dict[int, Prepared | T]], dict[int, T]],
    batches: Iterable[dict[int, Prepared | T]],
    device: torch.device,
) -> Iterator[dict[int, T]]:
    """Map `encode_batch` over `batches` in order, in threads that each have a CUDA stream."""
    torch.cuda.synchronize(device)  # the weights were written on another stream
    streams = defaultdict(lambda: torch.cuda.Stream(device))  # type: ignore[var-annotated]

    def encode_on_stream(batch: dict[int, Prepared | T]) -> dict[int, T]:
        torch.cuda.set_device(device)  # otherwise a new thread creates a context on GPU 0
        with torch.cuda.stream(streams[threading.get_ident()]):
            return encode_batch(batch)

    return prefetch_map(
        encode_on_stream, batches, ahead=2 * CUDA_STREAM_COUNT, max_threads=CUDA_STREAM_COUNT
    )
