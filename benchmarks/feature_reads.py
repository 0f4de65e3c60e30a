"""The throughput of random feature reads from disk, which bounds the training throughput."""

import numpy as np

from benchmarks.synthetic_data import evict_from_page_cache, write_features
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.pipeline.features.store import FeatureStore


def benchmark_feature_reads(context: BenchmarkContext) -> BenchmarkResult:
    """Time reading shuffled windows of images with a cold page cache."""
    image_count = context.scale_count(2048, 64)
    path = write_features(context.directory, image_count, region_count=100, grids=False)
    rows = np.random.default_rng(0).permutation(image_count)
    windows = np.array_split(rows, 8)
    with FeatureStore([path], grids=False) as store:
        evict_from_page_cache(path)
        seconds = measure_seconds(lambda: [store.read(np.sort(window)) for window in windows])
        evict_from_page_cache(path)
        baseline_seconds = measure_seconds(
            lambda: [store.files[0]["features"][row] for row in rows]
        )
    return BenchmarkResult(
        work="Read features past the page cache",
        unit="images",
        rate=image_count / seconds,
        baseline_rate=image_count / baseline_seconds,
        baseline="h5py, one image at a time",
        seconds=seconds,
    )
