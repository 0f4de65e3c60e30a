from pathlib import Path

import numpy as np
import pytest

from tests.support.custom_data import write_parquet
from vqaflow.pipeline.data.tables import parquet_images
from vqaflow.pipeline.errors import PipelineError


@pytest.fixture
def container():
    """50 rows in groups of 7. Each image's bytes spell its row index."""
    records = [{"image": {"bytes": b"%d" % index, "path": None}} for index in range(50)]
    return parquet_images.ParquetImages(write_parquet(Path("t.parquet"), records, row_group_size=7))


def test_parquet_images_reads_rows_in_any_order(container, monkeypatch):
    monkeypatch.setattr(parquet_images, "MAX_CACHE_BYTES", 5)
    rows = [*range(50), *np.random.default_rng(0).integers(50, size=200).tolist()]
    assert [int(container.read(f"image/{row}", 10)) for row in rows] == rows


def test_parquet_images_recovers_after_missing_row(container):
    with pytest.raises(PipelineError, match="row 51 does not exist"):
        container.read("image/50", 10)
    assert container.read("image/49", 10) == b"49"


def test_parquet_images_rejects_image_above_size_limit(container):
    with pytest.raises(PipelineError, match="has 2 bytes, and the limit is 1"):
        container.read("image/10", 1)
