"""Missing, corrupt and unusually encoded images."""

import json
from pathlib import Path

import h5py
import luigi
import numpy as np
import pytest

import tasks
from tests.support.images import IMAGE_VARIANTS, UPRIGHT
from tests.support.running import FAST_FLAGS, WEIGHTLESS_FLAGS, read_results, run_stage
from tests.support.toy_vqa import draw_ellipse
from vqaflow.extract.image.detr import Detr
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError


@pytest.fixture
def encoded_images(monkeypatch):
    """The images that have been passed to DETR."""
    images = []
    encode_batch = Detr.encode_batch

    def record_and_encode(encoder, batch):
        images.extend(batch)
        return encode_batch(encoder, batch)

    monkeypatch.setattr(Detr, "encode_batch", record_and_encode)
    return images


def corrupt_dataset(data_dir):
    """Truncate a train image and delete a val image, and return their paths."""
    truncated = min(data_dir.glob("train2014/*"))
    truncated.write_bytes(truncated.read_bytes()[:300])
    missing = min(data_dir.glob("val2014/*"))
    missing.unlink()
    return truncated, missing


def test_extract_gives_same_regions_for_every_image_encoding():
    Path("photos").mkdir()
    UPRIGHT.save("photos/0.png")
    for name, content in IMAGE_VARIANTS.items():
        Path(f"photos/{name}.JPG").write_bytes(content)
    main(["extract", "photos", "--out", "out.h5", "--image-size", "48", "--device", "cpu"])
    with h5py.File("out.h5") as file:
        assert len(file["names"]) == 1 + len(IMAGE_VARIANTS)
        for name in ("boxes", "features"):
            np.testing.assert_allclose(file[name][1:], file[name][:-1], rtol=2e-3, atol=2e-3)


def test_pipeline_reports_bad_images_of_all_splits_in_one_error(toy):
    truncated, missing = corrupt_dataset(toy)
    with pytest.raises(PipelineError, match=r"2 of 9 images.*--skip-bad-images") as error:
        run_stage(**WEIGHTLESS_FLAGS, data_dir=toy)
    assert f"{truncated.name}: " in str(error.value)
    assert f"{missing.name}: it is not in" in str(error.value)


def test_extraction_encodes_only_repaired_images_on_rerun(toy, tiny_detr, encoded_images, capsys):
    flags = FAST_FLAGS | {"data_dir": toy, "detector_weights": tiny_detr}
    corrupt_paths = [min(toy.glob(f"{split}2014/*")) for split in ("train", "val")]
    for path in corrupt_paths:
        path.write_text("not an image")
    assert not luigi.build([tasks.ExtractFeatures(**flags)])
    log = capsys.readouterr().err
    assert log.count("error: ") == 1
    assert all(path.name in log for path in corrupt_paths)

    for path in corrupt_paths:
        draw_ellipse("purple").save(path)
    encoded_images.clear()
    run_stage("ScoreModel", **flags)
    assert len(encoded_images) == 2
    run_stage("ScoreModel", **flags, work_dir="fresh")
    assert read_results()[0] == read_results("fresh")[0]

    encoded_images.clear()
    run_stage("ExtractFeatures", **flags, force=True)
    assert len(encoded_images) == 9


def test_skipped_images_score_zero_and_appear_in_report(toy):
    _, missing = corrupt_dataset(toy)
    run_stage(
        **WEIGHTLESS_FLAGS | {"epochs": 60}, data_dir=toy, skip_bad_images=True, learning_rate=0.01
    )
    run_directory = Path("work/runs/latest")
    metrics = json.loads((run_directory / "metrics.json").read_text())
    assert metrics["skipped"] == {"questions": 2, "images": [missing.name]}
    assert (metrics["questions"], metrics["overall"]) == (6, 66.67)
    assert len(json.loads((run_directory / "predictions.json").read_text())) == 6
    report = (run_directory / "report.html").read_text()
    assert f"2 question(s) count as wrong: {missing.name}" in report
    assert "2 training question(s) were left out" in report


def test_extraction_fails_when_decoding_thread_raises(toy, monkeypatch, capsys):
    def raise_memory_error(_):
        raise MemoryError

    monkeypatch.setattr("vqaflow.pipeline.features.worker.decode_image", raise_memory_error)
    assert not luigi.build([tasks.ExtractFeatures(**WEIGHTLESS_FLAGS, data_dir=toy)])
    assert "error: Out of memory" in capsys.readouterr().err
