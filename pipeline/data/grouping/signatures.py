"""Perceptual signatures: 256-bit hashes whose Hamming distance grows as images differ.

A signature is the SimHash of the 8x8 lowest frequencies of a thumbnail's center, in color. Unlike
pHash's, its bits are stable for symmetric images, many of whose frequencies are nearly zero.

Model files store signatures, so a change to this module's values needs a new HDF5 entry.
"""

import hashlib
from functools import cache

import numpy as np

from vqaflow.pipeline.data.grouping.thumbnails import make_grid, make_sampling_weights

SIGNATURE_BITS = 256
SIGNATURE_BYTES = SIGNATURE_BITS // 8
FREQUENCY_COUNT = 8  # per axis
GRID_POINTS = 16  # per axis
WINDOW_EXTENT = 0.8  # the hashed fraction of each axis, which a slight crop still contains
CHROMA_WEIGHT = 2
MIN_PROJECTION = 1  # exceeds rounding errors, so that a blank image's signature is zero
CHUNK_SIZE = 128  # images
# A view is the window that a slightly different crop would hash: a scale, and an offset per axis.
VIEW_SCALES = (0.9, 0.95, 1.0, 1.05, 1.11)
VIEW_OFFSETS = (-0.025, 0.0, 0.025)


def compute_signatures(pixels: np.ndarray) -> np.ndarray:
    """Return the [N, SIGNATURE_BYTES] uint8 signatures of [N, 3, SIZE, SIZE] thumbnails."""
    signatures = np.empty((len(pixels), SIGNATURE_BYTES), np.uint8)
    for start in range(0, len(pixels), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        signatures[rows] = _hash_views(_convert_to_luma_chroma(pixels[rows]), 1.0, (0.0,))[:, 0]
    return signatures


def measure_distances(pixels: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Return [N, K] Hamming distances, each the minimum over the views of a thumbnail.

    Args:
        pixels: [N, 3, SIZE, SIZE] thumbnails.
        signatures: [N, K, SIGNATURE_BYTES] signatures to compare with each thumbnail.
    """
    channels = _convert_to_luma_chroma(pixels)
    view_signatures = [_hash_views(channels, scale, VIEW_OFFSETS) for scale in VIEW_SCALES]
    views = np.concatenate(view_signatures, axis=1).view(np.uint64)[:, None]  # [N, 1, V, 4]
    others = np.ascontiguousarray(signatures).view(np.uint64)[:, :, None]  # [N, K, 1, 4]
    return np.bitwise_count(views ^ others).sum(axis=-1, dtype=np.int16).min(axis=-1)


def find_nearest(signatures: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the [Q, min(count, N)] indices of the `signatures` nearest to each of `queries`.

    The search is approximate and deterministic, and takes O(log N) time per query. In the light
    runtime, which omits usearch for its size, it is exact and takes O(N).
    """
    try:
        from usearch.index import Index, Matches  # a cached run does not search
    except ModuleNotFoundError:
        return find_nearest_exactly(signatures, queries, count)

    # Equal signatures are indexed once, because they would disconnect the HNSW graph.
    distinct, indices = np.unique(signatures, axis=0, return_index=True)
    index = Index(ndim=SIGNATURE_BITS, metric="hamming", dtype="b1")
    order = np.argsort(indices)  # sorted insertion also degrades the graph
    index.add(indices[order], distinct[order], threads=1)  # threads would race in building it
    count = min(count, len(distinct))
    matches = index.search(np.ascontiguousarray(queries), count)
    if isinstance(matches, Matches):  # the result of a single query has no batch axis
        return matches.keys.astype(np.int64)[None]
    is_found = np.arange(count) < matches.counts[:, None]
    return np.where(is_found, matches.keys, matches.keys[:, :1]).astype(np.int64)


def find_nearest_exactly(signatures: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Return the result of `find_nearest` by comparing each query with each distinct signature."""
    distinct, indices = np.unique(signatures, axis=0, return_index=True)
    words = distinct.view(np.uint64).T.copy()  # [4, N]
    nearest = np.empty((len(queries), min(count, len(distinct))), np.int64)
    for row, query in enumerate(np.ascontiguousarray(queries).view(np.uint64)):
        distances = np.bitwise_count(words ^ query[:, None]).sum(0, dtype=np.int16)
        nearest[row] = indices[distances.argsort(kind="stable")[:count]]
    return nearest


def _hash_views(channels: np.ndarray, scale: float, offsets: tuple[float, ...]) -> np.ndarray:
    """Return [N, O * O, SIGNATURE_BYTES] signatures, for each pair of the O `offsets`."""
    basis = np.stack([_make_basis(scale, offset) for offset in offsets])  # [O, F, SIZE]
    frequencies = np.einsum("nchw,yih,xjw->nyxcij", channels, basis, basis, optimize=True)
    projection = _make_projection()
    bits = frequencies.reshape(-1, len(projection)) @ projection > MIN_PROJECTION
    return np.packbits(bits, axis=1).reshape(len(channels), -1, SIGNATURE_BYTES)


def _convert_to_luma_chroma(pixels: np.ndarray) -> np.ndarray:
    """Convert [N, 3, SIZE, SIZE] RGB to one luma and two weighted chroma channels."""
    red, green, blue = pixels.astype(np.float32).transpose(1, 0, 2, 3)
    luma = (red + green + blue) / 3
    return np.stack([luma, CHROMA_WEIGHT * (red - luma), CHROMA_WEIGHT * (blue - luma)], axis=1)


@cache
def _make_basis(scale: float, offset: float) -> np.ndarray:
    """Return the [FREQUENCY_COUNT, SIZE] DCT basis of one axis of a view."""
    weights = make_sampling_weights(make_grid(GRID_POINTS, WINDOW_EXTENT * scale) + offset, blur=1)
    phases = np.outer(np.arange(FREQUENCY_COUNT), make_grid(GRID_POINTS, np.pi) + np.pi / 2)
    return (np.cos(phases) @ weights).astype(np.float32)


@cache
def _make_projection() -> np.ndarray:
    """Return a fixed [3 * FREQUENCY_COUNT**2, SIGNATURE_BITS] matrix of pseudorandom signs.

    Each row is scaled by its frequency, which flattens a photo's spectrum and drops its mean.
    """
    row_scales = np.tile(np.hypot(*np.mgrid[:FREQUENCY_COUNT, :FREQUENCY_COUNT]).ravel(), 3)
    # NumPy's generators may change between versions, and SHAKE cannot.
    random_bytes = hashlib.shake_128(b"vqaflow").digest(len(row_scales) * SIGNATURE_BYTES)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8)).reshape(len(row_scales), -1)
    return ((2.0 * bits - 1) * row_scales[:, None]).astype(np.float32)
