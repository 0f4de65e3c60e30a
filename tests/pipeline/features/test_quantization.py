import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.support.feature_files import (
    IMAGE_NAMES,
    import_to_new_file,
    make_regions,
    write_layout,
)
from vqaflow.extract.errors import ExtractionError
from vqaflow.extract.image.base import Prepared, Regions
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.exporting import export_features
from vqaflow.pipeline.features.quantization import quantize_row, quantize_values
from vqaflow.pipeline.features.rows import read_feature_row
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.features.worker import make_feature_row
from vqaflow.pipeline.features.writer import FeatureWriter, count_row_bytes, make_row_layout
from vqaflow.pipeline.settings.validation import resolve_detector

VQA2_IMAGE_COUNT = 123_287  # train and val
COUNTS = [3, 1, 2]
GRIDS = np.random.default_rng(0).normal(size=(3, 3, 2, 2, 8)).astype(np.float16)
GRIDS[np.arange(3) >= np.array(COUNTS)[:, None]] = 0
FEATURES = GRIDS.mean((2, 3))
TOLERANCE = np.abs(GRIDS).max() / 200


def write_features(*, grids, precision="int8"):
    path = Path(tempfile.mkdtemp(dir=".")) / "features.h5"
    layout = make_row_layout(4, 8, grids, precision)
    rows = {}
    for index, count in enumerate(COUNTS):
        row = {"counts": count, "features": FEATURES[index, :count], "grids": GRIDS[index, :count]}
        rows[index] = quantize_row(row, grids=grids) if precision == "int8" else row
    FeatureWriter.open_or_create(path, "abc", layout, {"detector_weights": ""}).write(rows)
    return path


@pytest.mark.parametrize(("grids", "max_bytes"), [(True, 105e9), (False, 27e9)])
def test_int8_layout_of_vqa2_fits_its_budget(grids, max_bytes):
    row_bytes = sum(count_row_bytes(make_row_layout(100, 2048, grids, "int8")).values())
    assert 0.9 * max_bytes < VQA2_IMAGE_COUNT * row_bytes <= max_bytes


def test_quantize_values_is_within_half_a_scale_for_every_fp16_maximum():
    maxima = torch.arange(0x7C00, dtype=torch.int16).view(torch.float16)  # 0 to 65504
    factors = torch.rand(4, len(maxima), generator=torch.Generator().manual_seed(0)) * 2 - 1
    values = torch.cat([maxima[None], -maxima[None], 0 * maxima[None], (factors * maxima).half()])
    integers, scales = quantize_values(values)
    restored = integers * scales.double()
    assert ((restored - values).abs() <= scales.double() * 0.5001).all()
    assert (scales.double() <= maxima.double() / 126.7 + 2**-23).all()
    assert restored.half().isfinite().all()
    assert not integers[2].any()


@pytest.mark.parametrize(
    ("stored_grids", "grids"),
    [([True, True], True), ([True, True], False), ([False, False], False), ([False, True], False)],
)
def test_feature_store_dequantizes_rows(stored_grids, grids):
    paths = [write_features(grids=has_grids) for has_grids in stored_grids]
    rows = np.array([5, 0, 1, 3, 3])
    with FeatureStore(paths, grids=grids) as store:
        regions = store.read(rows)
    expected = (GRIDS if grids else FEATURES)[rows % 3]
    assert regions.values.dtype == torch.float16
    np.testing.assert_allclose(regions.values, expected, atol=TOLERANCE)
    assert regions.mask.sum(1).tolist() == [2, 3, 1, 3, 3]
    assert not regions.values[~regions.mask].any()


def test_feature_store_rejects_mixed_precisions():
    paths = [write_features(grids=False), write_features(grids=False, precision="fp16")]
    with pytest.raises(PipelineError, match="differ in --feature-precision"):
        FeatureStore(paths, grids=False)


def test_batch_loader_moves_int8_and_yields_dequantized_batches(monkeypatch):
    moved_dtypes = []

    def record_copy(_, tensor):
        if tensor.dim() == GRIDS.ndim:
            moved_dtypes.append(tensor.dtype)
        return tensor

    monkeypatch.setattr(BatchLoader, "_to_device", record_copy)
    image_indices = np.array([2, 0, 2, 1])
    texts = QuestionInputs(np.arange(4), np.ones(4, int), np.zeros_like)
    with FeatureStore([write_features(grids=True)], grids=True) as store:
        loader = BatchLoader(store, image_indices, texts, torch.device("cpu"), torch.float32)
        [batch] = loader.iter_batches([np.arange(4)[None]])
    assert moved_dtypes == [torch.int8]
    assert batch.regions.values.dtype == torch.float32
    np.testing.assert_allclose(batch.regions.values, GRIDS[image_indices], atol=TOLERANCE)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_read_feature_row_returns_features_and_grids(precision):
    with h5py.File(write_features(grids=True, precision=precision)) as file:
        row = read_feature_row(file, 2)
    assert row["features"].dtype == row["grids"].dtype == np.float16
    np.testing.assert_allclose(row["features"][:3], FEATURES[2], atol=TOLERANCE)
    np.testing.assert_allclose(row["grids"][:3], GRIDS[2], atol=TOLERANCE)


def test_int8_file_is_readable_with_plain_h5py_and_omits_the_mean():
    with h5py.File(write_features(grids=True)) as file:
        assert file.attrs["format_version"] == 2
        assert not {"features", "grids", "quantized_features"} & set(file)
        grids = file["quantized_grids"][0] * file["scales"][0]
    np.testing.assert_allclose(grids[:3], GRIDS[0], atol=TOLERANCE)


def test_import_and_export_round_trip_through_int8():
    int8_path = import_to_new_file(write_layout("original", IMAGE_NAMES), precision="int8")
    export_features(int8_path, "exported.tsv", "tsv")
    for source in (int8_path, "exported.tsv"):
        with h5py.File(import_to_new_file(source)) as file:
            for index, name in enumerate(IMAGE_NAMES):
                *_, boxes, expected = make_regions(name)
                np.testing.assert_array_equal(file["boxes"][index, : len(boxes)], boxes)
                errors = np.abs(file["features"][index, : len(boxes)] - expected)
                assert (errors <= expected.max(0) / 200 + 1e-7).all()


def test_make_feature_row_rejects_int8_grids_with_another_mean():
    grids = torch.rand(1, 2, 2, 2048, generator=torch.Generator().manual_seed(0))
    regions = Regions(torch.zeros(1, 4), grids.amax((1, 2)), grids)
    image = Prepared(torch.zeros(3, 1, 1), (1, 1))
    with pytest.raises(ExtractionError, match="not the mean of their grids"):
        make_feature_row(resolve_detector({}), image, regions, True, "int8")
