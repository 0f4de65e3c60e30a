"""Runs on a toy VQA v2 that a server provides as the official archives."""

import json
import os
import re
import shutil
from pathlib import Path

import h5py
import luigi
import pytest
import torch

import tasks
from tests.support.running import FAST_FLAGS, WEIGHTLESS_FLAGS, run_forked_luigi, run_stage
from tests.support.toy_benchmarks import get_requested_paths, serve_toy_vqa
from vqaflow.extract.config import published
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.encoders import fetch_weights
from vqaflow.pipeline.settings.validation import resolve_detector


@pytest.fixture
def mirror_flags(server, toy):
    return serve_toy_vqa(server, toy)


def run_failing_pipeline(capsys, **flags):
    """Assert that FullPipeline fails without a traceback, and return its standard error."""
    assert not luigi.build([tasks.FullPipeline(**FAST_FLAGS | flags)])
    stderr = capsys.readouterr().err
    assert "Traceback" not in stderr
    return stderr


def test_full_pipeline_scores_mlin_and_qbn_on_faster_rcnn_features(
    server, mirror_flags, checkpoint
):
    (server.root / "weights").symlink_to(checkpoint)
    server.failures[:] = [503]
    flags = {"detector_weights": f"{server.url}/weights", "image_size": 96, "proposals": 5}
    flags |= {"model": "mlin,qbn", "epochs": 1, "blocks": 2}
    result = run_forked_luigi("FullPipeline", dataset="vqa2", **mirror_flags, **flags)

    assert result.returncode == 0, result.stderr
    for model in ("mlin", "qbn"):
        [run_directory] = Path("work/runs").glob(f"{model}-*")
        metrics = json.loads((run_directory / "metrics.json").read_text())
        assert (metrics["detector"], metrics["questions"]) == ("bottom-up", 6)
        assert f"{metrics['overall']:.2f}" in result.stdout
        assert set(metrics["other_rules"]["2016"]["per_answer_type"]) == {"other", "yes/no"}
    with h5py.File(next(Path("work/features").glob("*train*.h5"))) as file:
        assert file["grids"].shape == (6, 100, 2, 2, 2048)
        assert file["counts"][:].max() <= 5
    shutil.rmtree("work")  # it takes more than 1 GB


def test_mirror_is_verified_against_the_official_checksums(server, mirror_flags):
    result = run_forked_luigi("DownloadImages", **FAST_FLAGS, mirror=mirror_flags["mirror"])
    assert result.returncode == 1
    assert "its sha256 is" in result.stderr
    assert server.url in result.stderr
    assert "Traceback" not in result.stderr


def test_fetch_weights_lists_alternatives_if_every_mirror_fails(server, monkeypatch, tmp_path):
    pytest.importorskip("detectron2")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(published.WEIGHTS, "vg-36", (f"{server.url}/a", f"{server.url}/b"))
    (server.root / "b").write_bytes(b"moved")
    with pytest.raises(PipelineError) as error:
        fetch_weights(resolve_detector({"detector": "bottom-up"}), tmp_path)
    for phrase in ("HTTP 404", "not a checkpoint", "weights vg-10-100", "--detector detr"):
        assert phrase in str(error.value)


def test_fetch_weights_applies_a_pinned_checksum_only_to_its_mirror(
    server, checkpoint, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    urls = (f"{server.url}/a", f"{server.url}/b")
    monkeypatch.setitem(published.WEIGHTS, "vg-36", urls)
    monkeypatch.setitem(published.CHECKSUMS, urls[0], "0" * 64)
    for name in ("a", "b"):
        (server.root / name).symlink_to(checkpoint)
    Path(fetch_weights(resolve_detector({"detector": "bottom-up"}), tmp_path)).unlink()
    assert [path for path, _ in server.requests] == ["/a", "/b"]


@pytest.mark.parametrize("corruption", ["not a checkpoint", "NaN weights"])
def test_preflight_rejects_corrupt_weights_before_downloading_images(
    server, mirror_flags, checkpoint, corruption, capsys
):
    if corruption == "NaN weights":
        weights = torch.load(checkpoint)["model"]
        torch.save({name: tensor * torch.nan for name, tensor in weights.items()}, "corrupt.pth")
    else:
        Path("corrupt.pth").write_bytes(b"moved")
    flags = {"detector": "bottom-up", "detector_weights": "corrupt.pth", "proposals": 2}
    assert "--detector-weights" in run_failing_pipeline(capsys, **mirror_flags, **flags)
    assert not get_requested_paths(server)


@pytest.mark.parametrize("name", ["val2014.zip", "glove.6B.zip", "v2_Annotations_Val_mscoco.zip"])
def test_preflight_reports_a_missing_remote_file_before_downloading_images(
    server, mirror_flags, name, capsys
):
    (server.root / name).unlink()
    stderr = run_failing_pipeline(capsys, **WEIGHTLESS_FLAGS, **mirror_flags, glove="6B")
    assert f"{name}: HTTP 404" in stderr
    assert get_requested_paths(server) <= {f"/{name}"}


def test_preflight_reports_out_of_memory_before_downloading_images(
    server, mirror_flags, capsys, monkeypatch
):
    monkeypatch.setattr("vqaflow.models.mlin.Mlin.answer", lambda *_: torch.empty(1 << 50))
    assert "Out of memory" in run_failing_pipeline(capsys, **WEIGHTLESS_FLAGS, **mirror_flags)
    assert not get_requested_paths(server)


def test_preflight_reports_total_disk_usage_before_downloading_images(
    server, mirror_flags, capsys, monkeypatch
):
    os.truncate(server.root / "val2014.zip", 600_000_000)  # each requirement alone would fit
    usage = shutil.disk_usage(".")._replace(free=610_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    stderr = run_failing_pipeline(capsys, **mirror_flags, model="mlin,qbn", regions=100)
    assert "will fetch 600MB (val2014.zip 600MB, train2014.zip" in stderr
    assert re.search(r"features 18.5MB.* needs 6\d\dMB .* 610MB is free", stderr)
    assert not get_requested_paths(server)


def test_stage_ignores_missing_images_that_it_does_not_need(toy):
    next(toy.glob("val2014/*")).unlink()
    assert "models" in run_stage("TrainModel", data_dir=toy, **WEIGHTLESS_FLAGS)
    next(toy.glob("train2014/*")).unlink()
    written = run_stage("TokenizeQuestions", data_dir=toy, max_words=5, **WEIGHTLESS_FLAGS)
    assert written == {"tokens"}
