"""Custom networks, encoders and data sets, run through the pipeline."""

import csv
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import luigi
import pytest

import tasks
import vqaflow
from tests.support.example_components import (
    BAG_ENCODER_SOURCE,
    DATASET_FILE,
    ENCODER_FILE,
    EXAMPLE_FLAGS,
    NETWORK_FILE,
    compute_cache_keys,
    replace_in_file,
    write_example_project,
)
from tests.support.processes import run_luigid
from tests.support.running import run_forked_luigi
from tests.support.shapes import draw_shape
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.components import NETWORKS

STORED_MODEL = Path(__file__).parents[1] / "data/format-1/mlin.h5"
NETWORK_NAME = EXAMPLE_FLAGS["model"]
ENCODER_NAME = EXAMPLE_FLAGS["detector"]
WRITE_MARKER_SOURCE = "open('executed', 'w').close()"


@pytest.fixture(autouse=True)
def _example_project():
    write_example_project()


def test_examples_learn_and_retrain_only_after_code_edit():
    flags = EXAMPLE_FLAGS | {"gate_layers": 2, "cells": 1, "ask": "Which color?"}
    run = vqaflow.train(**flags)
    assert (run.metrics["overall"], run.metrics["model"]) == (100, "Gated")
    assert run.model.ask(draw_shape("blue", "square", 20), "Which color?").answer == "blue"
    assert len(run.model.network.gate) == 5

    replace_in_file(
        NETWORK_FILE, "        question = ", "        # A comment.\n\n        question = "
    )
    replace_in_file(NETWORK_FILE, "Gates each channel", "Scales each channel")
    assert vqaflow.train(**flags).folder == run.folder

    replace_in_file(NETWORK_FILE, ".tanh()", ".tanh() * 0")
    assert vqaflow.train(**flags).metrics["overall"] == 25
    assert len(list(Path("work/models").glob("*.h5"))) == 2
    assert len(list(Path("work/features").glob("*.h5"))) == 2  # one per split


def test_file_edited_during_run_keeps_original_code_in_every_process():
    [settings] = resolve_settings(EXAMPLE_FLAGS | {"gate_layers": 3})
    Path(NETWORK_FILE).write_text("raise ValueError")
    assert NETWORKS.load(settings.model.model).__name__ == "Gated"
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).model.gate_layers)"
    stdout = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(settings))
    assert stdout.strip() == b"3"


def test_custom_settings_work_in_flags_config_and_ablation_with_luigid():
    Path("bag.py").write_text(BAG_ENCODER_SOURCE)
    Path("run.toml").write_text('question_encoder = "bag.py:Bag"\n[Gated]\ngate_layers = 0')
    Path("grid.toml").write_text(f'[base]\nmodel = "{NETWORK_NAME}"\n[grid]\ncells = [1, 2]')
    flags = EXAMPLE_FLAGS | {"model": None, "word_width": None, "epochs": 1}
    flags |= {"scale": 0.5, "ask": "Which?", "config": "run.toml", "table": "grid.toml", "seeds": 1}
    with run_luigid() as url:
        result = run_forked_luigi("Ablation", **flags, scheduler_url=url)
    assert result.returncode == 0, result.stderr
    [table] = Path("work/ablations").glob("*/table.csv")
    expected = {"gate_layers": 0, "scale": 0.5, "ask": "Which?", "question_encoder": "Bag"}
    cell_counts = []
    for row in csv.DictReader(table.read_text().splitlines()):
        changed = json.loads(Path("work/runs", row["runs"], "settings.json").read_text())["changed"]
        assert changed.items() >= expected.items()
        cell_counts.append(changed.get("cells", 2))
    assert cell_counts == [1, 2]


def test_task_accepts_custom_settings_and_splits():
    replace_in_file(DATASET_FILE, '"val")', '"val", "hard")')
    flags = EXAMPLE_FLAGS | {"epochs": 1, "train_splits": "train+val", "eval_split": "hard"}
    assert luigi.build([tasks.ScoreModel(**flags, gate_layers=0)])
    metrics = json.loads(Path("work/runs/latest/metrics.json").read_text())
    assert (metrics["split"], metrics["questions"], metrics["dataset"]) == ("hard", 4, "Folders")


def test_model_file_and_work_directory_never_import_code(capsys):
    model = vqaflow.train(**EXAMPLE_FLAGS | {"epochs": 1}).folder / "model.h5"
    assert str(Path.cwd()).encode() not in model.read_bytes()
    for path in (NETWORK_FILE, ENCODER_FILE, DATASET_FILE):
        replace_in_file(path, "import vqaflow", f"import vqaflow\n{WRITE_MARKER_SOURCE}")
    with pytest.raises(PipelineError, match=r"--model FILE\.py:Class.*gated_network\.py:Gated"):
        vqaflow.load(model)
    for flag in ("use_model", "from_model"):
        with pytest.raises(PipelineError, match=r"--model FILE\.py:Class"):
            resolve_settings({flag: model})
    main(["status"])
    main(["clean"])
    assert not Path("executed").exists()

    with pytest.raises(PipelineError, match=r"--detector FILE\.py:Class"):
        vqaflow.load(model, model=NETWORK_NAME)
    replace_in_file(NETWORK_FILE, ".tanh()", ".sigmoid()")
    component_flags = ["--model", NETWORK_NAME, "--detector", ENCODER_NAME]
    main(["ask", str(model), "pets/val/red/8.png", "What is this?", *component_flags])
    assert "code of Gated has changed since" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["model_settings", "detector"])
def test_model_file_cannot_name_code_through_another_setting(key):
    Path("injected.py").write_text(WRITE_MARKER_SOURCE)
    shutil.copy(STORED_MODEL, "model.h5")
    injected = {"dataset": "injected.py:Any", "small": {"detector": "injected.py:Any"}}
    with h5py.File("model.h5", "r+") as file:
        file[key][()] = json.dumps(json.loads(file[key][()]) | injected)
    assert resolve_settings({"use_model": "model.h5"})[0].data.dataset == "easy-vqa"
    assert not Path("executed").exists()


def test_train_accepts_locally_defined_class():
    def define_network(gain):
        class Scaled(NETWORKS.load(str(Path(NETWORK_NAME).absolute()))):
            def answer(self, regions, words):
                return gain * super().answer(regions, words)

        return Scaled

    keys = compute_cache_keys(model=define_network(1))
    assert compute_cache_keys(model=define_network(1)) == keys
    assert compute_cache_keys(model=define_network(2)) != keys
    network_class = define_network(1)
    run = vqaflow.train(**EXAMPLE_FLAGS | {"model": network_class, "epochs": 1})
    assert isinstance(run.model.network, network_class)


def test_custom_encoder_features_are_extracted_and_imported():
    main(["extract", "pets", "--out", "custom.h5", "--detector", ENCODER_NAME, "--cells", "3"])
    main(["export", "custom.h5", "--out", "custom.tsv"])
    for path in ("custom.h5", "custom.tsv"):
        run = vqaflow.train(**EXAMPLE_FLAGS | {"detector": None, "features": path, "regions": 9})
        assert run.metrics["overall"] == 100


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        (ENCODER_FILE, "= LEVELS**3", "= 32", r"features of shape \(4, 64\)"),
        (DATASET_FILE, '"answer"', '"category"', r"Folders.rows\('train'\), row 1"),
    ],
)
def test_invalid_component_output_error_states_cause(path, old, new, message):
    replace_in_file(path, old, new)
    with pytest.raises((PipelineError, vqaflow.ExtractionError), match=message):
        vqaflow.train(**EXAMPLE_FLAGS)
