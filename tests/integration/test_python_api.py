"""The public Python API, and its agreement with the Luigi tasks and the commands."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import h5py
import pandas as pd
import pytest
from setuptools import find_packages

import vqaflow
from tests.support.running import FAST_FLAGS, disable_occlusion, get_artifact_mtimes, run_stage
from tests.support.shapes import draw_shape, write_csv, write_shape_images
from vqaflow.extract.image.siglip import Siglip
from vqaflow.pipeline.cli import main

ROOT = Path(__file__).parents[2]
LATEST = Path("work/runs/latest")
GLOBAL_STATE_PROGRAM = """
import gc, logging, os, random, signal, sys, threading, warnings
import luigi, numpy, torch, torch._dynamo, transformers

def get_state():
    return [
        sys.excepthook, threading.excepthook, list(sys.path), dict(os.environ), os.getcwd(),
        signal.getsignal(signal.SIGINT), gc.isenabled(), random.getstate(),
        numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.allow_tf32,
        logging.root.handlers[:], logging.getLogger("vqaflow").handlers[:],
        transformers.logging.get_verbosity(), luigi.configuration.get_config().sections(),
    ]

import vqaflow.extract.image.detr
before = get_state()
import tasks, vqaflow
run = vqaflow.train(**FLAGS)
run.model.predict("mine/labels.csv")
run.model.ask("mine/photos/0.jpg", "Why?")
changed = [index for index, (a, b) in enumerate(zip(before, get_state())) if a != b]
assert not changed, changed
"""


@pytest.fixture(scope="module")
def model(tiny_run_directory):
    return vqaflow.load(tiny_run_directory / LATEST / "model.h5", device="cpu")


def test_train_prints_nothing_and_preserves_global_state(tiny_detr):
    write_csv(Path("mine/labels.csv"), write_shape_images(Path("mine"), 10))
    flags = FAST_FLAGS | {"dataset": "custom", "data_dir": "mine"}
    flags["detector_weights"] = str(tiny_detr)
    program = [sys.executable, "-c", f"FLAGS = {flags}\n{GLOBAL_STATE_PROGRAM}"]
    result = subprocess.run(program, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@disable_occlusion()
def test_train_and_luigi_use_same_cache(toy, tiny_detr):
    flags = FAST_FLAGS | {"data_dir": toy, "detector_weights": str(tiny_detr)}
    run = vqaflow.train(**flags)
    assert run.metrics == json.loads((LATEST / "metrics.json").read_text())
    assert run_stage(**flags) == set()
    for artifact_type in ("features", "questions", "annotations", "images", "reports"):
        shutil.rmtree(f"work/{artifact_type}")
    before = get_artifact_mtimes()
    assert vqaflow.train(**flags) == run
    assert before.items() <= get_artifact_mtimes().items()
    assert len(list(Path("work/features").glob("*.h5"))) == 1  # only for the report's examples
    assert vqaflow.train(**flags, force=True).metrics == run.metrics
    assert not before.items() & get_artifact_mtimes().items()
    with pytest.raises(vqaflow.PipelineError, match="one model"):
        vqaflow.train(model="mlin,qbn")


def test_scheduling_imports_no_torch_and_public_names_have_docstrings():
    program = "import sys, tasks, vqaflow; tasks.FullPipeline(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
    assert [name for name in vqaflow.__all__ if not getattr(vqaflow, name).__doc__] == []


def test_package_discovery_includes_every_source_directory():
    configuration = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    expected = {"vqaflow"}
    for top_level in ("extract", "models", "pipeline"):
        for path in (ROOT / top_level).rglob("*.py"):
            expected.add(".".join(["vqaflow", *path.parent.relative_to(ROOT).parts]))
    discovered = find_packages(ROOT, include=configuration["packages"]["find"]["include"])
    assert set(discovered) == expected


def test_predict_matches_stage_and_encodes_each_image_once(tiny_run_directory, model, monkeypatch):
    expected = pd.read_csv(tiny_run_directory / LATEST / "predictions.csv")
    encoded = []

    def record_batch(encoder, images, encode_batch=Siglip.encode_batch):
        encoded.extend(images)
        return encode_batch(encoder, images)

    monkeypatch.setattr(Siglip, "encode_batch", record_batch)
    table = expected[["question_id", "image", "question", "answer"]]
    pd.testing.assert_frame_equal(
        model.predict(table, data_dir=tiny_run_directory / "mine"), expected, atol=1e-3
    )
    assert len(encoded) == expected.image.nunique() < len(expected)
    metrics = json.loads((tiny_run_directory / LATEST / "metrics.json").read_text())
    assert (
        model.evaluate(table, data_dir=tiny_run_directory / "mine")["overall"] == metrics["overall"]
    )


def test_evaluate_reports_overlap_with_training_images(tiny_run_directory, model):
    rows = pd.read_csv(tiny_run_directory / "mine/labels.csv").head(20)
    unseen_count = rows.image.isin(
        pd.read_csv(tiny_run_directory / LATEST / "predictions.csv").image
    ).sum()
    overlap = model.evaluate(rows, data_dir=tiny_run_directory / "mine")["overlap"]
    assert (overlap["questions"], overlap["unseen_questions"]) == (20 - unseen_count, unseen_count)


def test_predict_preserves_data_frame_index_and_accepts_missing_answers(model):
    for name in ("a.png", "copy.png"):
        draw_shape("blue", "square", 0).save(name)
    copy_path = str(Path("copy.png").absolute())
    images = [Path("a.png").absolute(), copy_path, copy_path]
    questions = ["Which shape is this?", "What colour is it?", "What colour is it?"]
    frame = pd.DataFrame({"img": images, "question": questions}, index=[7, 3, 5])
    unlabeled = model.predict(frame)
    assert unlabeled.prediction[[3, 5]].tolist() == ["blue", "blue"]
    assert "correct" not in unlabeled
    partly_labeled = model.predict(frame.assign(answer=[None, "Blue", None]))
    assert partly_labeled.correct.fillna(-1).tolist() == [-1, 1, 1]
    with pytest.raises(vqaflow.PipelineError, match="row 1: it has no answer"):
        model.evaluate(frame)


def test_predict_command_scores_escapes_formulas_and_never_overwrites(tiny_run_directory, capsys):
    draw_shape("blue", "square", 0).save("a.png")
    write_csv("new.csv", [["a.png", "What colour is it?", "blue"], ["gone.png", "=1+1", "red"]])
    command = ["predict", str(tiny_run_directory / LATEST / "model.h5"), "new.csv"]
    for extra_flags, message in [([], "gone.png"), (["--out", "new.csv"], "does not exist yet")]:
        with pytest.raises(SystemExit, match="1"):
            main(command + extra_flags)
        assert message in capsys.readouterr().err
    main([*command, "--skip-bad-images", "--out", "out/answers.csv", "--json"])
    output = json.loads(capsys.readouterr().out)
    assert (output["overall"], output["predictions"][0]["prediction"]) == (50, "blue")
    assert pd.read_csv("out/answers.csv").question.tolist() == ["What colour is it?", "'=1+1"]


@disable_occlusion()
def test_use_model_needs_no_training_data(toy, tiny_detr):
    run_stage(data_dir=toy, detector_weights=tiny_detr, model="qbn", epochs=5)
    expected = {name: (LATEST / name).read_text() for name in ("predictions.json", "metrics.json")}
    shutil.copy(LATEST / "model.h5", "model.h5")
    for path in [Path("work"), toy / "train2014"]:
        shutil.rmtree(path)
    for path in toy.glob("*train*"):
        path.unlink()
    flags = dict.fromkeys(FAST_FLAGS) | {"dataset": "vqa2", "device": "cpu", "data_dir": toy}
    assert "tokens" not in run_stage(**flags, use_model="model.h5")
    assert {name: (LATEST / name).read_text() for name in expected} == expected
    with h5py.File("model.h5", "r+") as file:
        del file["prior"], file["code"], file["training_images"]  # optional in format 1
    run = vqaflow.train(**flags, use_model="model.h5")
    assert list(run.metrics["controls"]) == ["shuffled_images", "shuffled_questions"]
    with pytest.raises(vqaflow.PipelineError, match="--use-model needs 4"):
        vqaflow.train(**flags | {"regions": 2}, use_model="model.h5")


@disable_occlusion()
def test_use_model_answers_every_row_of_single_new_table(tiny_run_directory, model):
    Path("new").mkdir()
    for seed in range(6):
        draw_shape("red", "circle", 1000 + seed).save(f"new/{seed}.png")
    rows = "".join(f"{seed}.png,What colour is it?\n" for seed in range(6))
    expected = [model.ask(f"new/{seed}.png", "What colour is it?").answer for seed in range(6)]
    model_path = tiny_run_directory / LATEST / "model.h5"
    for name in ("labels.csv", "val.csv", "test.csv"):  # The runs share their features.
        Path("new", name).write_text(f"image,question\n{rows}")
        run = vqaflow.train(use_model=model_path, dataset="custom", data_dir="new")
        assert pd.read_csv(run.folder / "predictions.csv").prediction.tolist() == expected, name
        Path("new", name).unlink()


@disable_occlusion()
def test_status_and_compare_distinguish_runs_by_name_data_and_settings(toy, capsys):
    flags = FAST_FLAGS | {"data_dir": toy}
    vqaflow.train(**flags, run_name="first <b>")
    vqaflow.train(**flags, run_name="joined", interaction="concat")
    run = vqaflow.train(**flags)
    assert "first &lt;b&gt;" in (run.folder / "report.html").read_text()
    runs = {row["run_name"]: row for row in vqaflow.status(Path("work"))["runs"]}
    expected_settings = {
        name: FAST_FLAGS[name] for name in FAST_FLAGS.keys() - {"dataset", "device", "vlm"}
    }
    assert (runs["first <b>"]["settings"], runs["first <b>"]["data"]) == (expected_settings, "toy")
    capsys.readouterr()
    main(["status"])
    assert "--interaction concat" in capsys.readouterr().out
    main(["compare", "first <b>", "joined"])
    assert capsys.readouterr().out.endswith("differ in:\n  --interaction: product, then concat\n")
    vqaflow.train(**flags, run_name="joined", seed=1)
    with pytest.raises(SystemExit, match="1"):
        main(["compare", "latest", "joined"])
    assert "are all called joined" in capsys.readouterr().err
