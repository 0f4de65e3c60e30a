import sys

import numpy as np

from vqaflow.pipeline.data.grouping.signatures import SIGNATURE_BYTES, find_nearest


def test_find_nearest_is_exact_without_usearch(monkeypatch):
    monkeypatch.setitem(sys.modules, "usearch.index", None)
    random = np.random.default_rng(0)
    signatures, queries = random.integers(256, size=(2, 50, SIGNATURE_BYTES), dtype=np.uint8)
    distances = np.bitwise_count(queries[:, None] ^ signatures).sum(2)
    nearest = find_nearest(signatures, queries, 5)
    assert (np.take_along_axis(distances, nearest, 1) == np.sort(distances)[:, :5]).all()
