"""Cleaning, reruns, copied work directories and modified images must not lose or corrupt data."""

import errno
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import luigi
import pytest

import tasks
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.shapes import write_csv, write_shape_images
from tests.support.toy_vqa import draw_ellipse
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.features.extraction import Extraction
from vqaflow.pipeline.io.fingerprints import hash_content
from vqaflow.pipeline.training import train

DATA_DIR = Path("dataset")
LATEST_RUN = Path("work/runs/latest")


@pytest.fixture(autouse=True)
def table_rows(tmp_path):
    """The (image, question, answer) rows of a custom dataset in `DATA_DIR`."""
    rows = write_shape_images(tmp_path / DATA_DIR, 5)
    write_csv(tmp_path / DATA_DIR / "labels.csv", rows)
    return rows


def run_custom_dataset(stage="ScoreModel", **flags):
    defaults = WEIGHTLESS_FLAGS | {"dataset": "custom", "data_dir": DATA_DIR}
    return run_stage(stage, **defaults | flags)


def list_model_files():
    return [*Path("work/models").glob("*.h5"), *Path("work/runs").glob("*-*/model.h5")]


@contextmanager
def simulate_read_only(directory):
    """Make opening a file in `directory` for writing fail. File permissions would not stop root."""
    prefix = str(directory.absolute())
    is_active = True

    def reject_writes(event, arguments):
        if not is_active or event != "open":
            return
        path, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR) and str(path).startswith(prefix):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))

    sys.addaudithook(reject_writes)
    try:
        yield
    finally:
        is_active = False  # Audit hooks cannot be removed.


def test_clean_deletes_trained_model_only_on_explicit_request(table_rows, tiny_detr):
    run_custom_dataset(detector="detr", detector_weights=tiny_detr, image_size=32)
    cached_model, published_model = list_model_files()
    edited_rows = [[image, question + "?", answer] for image, question, answer in table_rows]
    write_csv(DATA_DIR / "labels.csv", edited_rows)
    for targets in ([], ["stale"]):
        main(["clean", *targets, "--yes"])
        assert list_model_files() == [cached_model, published_model]
    assert not list(Path("work/predictions").glob("*.h5"))
    main(["clean", cached_model.name, "--yes"])
    main(["clean", "runs", "--yes"])
    assert list_model_files() == [published_model]
    main(["clean", "--all", "--yes"])
    assert list_model_files() == []


def test_edited_output_survives_rerun_and_clean():
    run_custom_dataset()
    table = (LATEST_RUN / "predictions.csv").resolve()
    header = table.read_bytes().splitlines(keepends=True)[0]
    table.write_bytes(header)
    run_custom_dataset()
    assert table.read_bytes() == header
    table.write_text("my notes")
    run_custom_dataset()
    main(["clean", "--all", "--yes"])
    assert table.read_text() == "my notes"

    # A different recorded checksum makes the next run treat its predictions as new.
    Path("work/runs", f".{table.parent.name}.written").write_text('{"predictions.csv": 1}')
    run_custom_dataset()
    assert table.with_name("predictions.edited-1.csv").read_text() == "my notes"
    assert "prediction" in table.read_text()


def test_pipeline_runs_in_work_directory_copied_without_symlinks():
    run_custom_dataset()
    for work_dir in ("copy", "edited"):
        shutil.copytree("work", work_dir, symlinks=False)
    Path("edited/runs/latest/notes.txt").write_text("my notes")
    for work_dir in ("copy", "edited"):
        run_custom_dataset(work_dir=work_dir, seed=1)
        assert '"seed": 1' in Path(work_dir, "runs/latest/settings.json").read_text()
    assert len(list(Path("copy/runs").glob("*/"))) == 3
    assert Path("edited/runs/latest.copy-1/notes.txt").read_text() == "my notes"


def test_cached_run_succeeds_in_read_only_work_directory(capsys):
    run_custom_dataset()
    (DATA_DIR / "photos/0.jpg").touch()  # The new mtime triggers a write to the hash cache.
    capsys.readouterr()
    with simulate_read_only(Path("work")):
        assert run_custom_dataset() == set()
    output, log = capsys.readouterr()
    assert "overall" in output
    assert "denied" not in log


def test_clean_keeps_only_artifacts_of_active_run(monkeypatch):
    run_custom_dataset("TrainModel", seed=1)
    [inactive_model] = list_model_files()
    train_model = train.train_model

    def clean_and_train(*args, **kwargs):
        main(["clean", "--all", "--yes"])
        return train_model(*args, **kwargs)

    monkeypatch.setattr(train, "train_model", clean_and_train)
    assert "scores" in run_custom_dataset()
    assert not inactive_model.exists()
    main(["clean", "--all", "--yes"])
    assert not list(Path("work").glob("*/*.h5"))


@pytest.mark.parametrize("dataset", ["custom", "vqa2"])
def test_extraction_rejects_image_modified_during_run(dataset, toy, monkeypatch, capsys):
    data_dir = toy if dataset == "vqa2" else DATA_DIR
    flags = WEIGHTLESS_FLAGS | {"dataset": dataset, "data_dir": data_dir, "skip_bad_images": True}
    image_path = min(data_dir.glob("train2014/*.jpg" if dataset == "vqa2" else "photos/*.jpg"))
    original_content = image_path.read_bytes()
    write_features = Extraction.write

    def replace_image_and_write(*args, **kwargs):
        draw_ellipse("purple").save(image_path)
        write_features(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Extraction, "write", replace_image_and_write)
        assert not luigi.build([tasks.ExtractFeatures(**flags)])
    assert f"{image_path.name} changed during the run" in capsys.readouterr().err

    image_path.write_bytes(original_content)
    run_stage("ExtractFeatures", **flags)
    stored_hashes = []
    for features_path in Path("work/features").glob("*.h5"):
        with h5py.File(features_path) as file:
            stored_hashes += file["image_hashes"][:].tolist()
    assert hash_content(original_content) in stored_hashes


def test_features_flag_reads_copied_features_directory(tiny_detr):
    flags = {"detector": "detr", "detector_weights": tiny_detr, "image_size": 32}
    run_custom_dataset(**flags)
    expected = (LATEST_RUN / "predictions.csv").read_text()
    features_directory = shutil.copytree("work/features", "saved-features")
    run_custom_dataset(**flags, features=features_directory, work_dir="other")
    assert Path("other/runs/latest/predictions.csv").read_text() == expected
