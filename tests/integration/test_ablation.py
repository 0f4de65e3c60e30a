import csv
import json
import shutil
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest
import torch

from tests.support import running
from tests.support.feature_files import write_layout
from tests.support.tiny_hub import write_siglip
from vqaflow.extract.text.encoders import TextModel
from vqaflow.pipeline.ablation import results
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.results_file import score_files
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.settings.schema import RuntimeSettings

TABLE = """
[base]
epochs = 9
blocks = 2

[rows]
"=plain|<b>_1" = {}

[grid]
interaction = ["concat"]
width = [8, 24]

[paper]
"=plain|<b>_1" = 66.04
"""


@pytest.fixture
def run_ablation(toy, tiny_detr):
    Path("mine.toml").write_text(TABLE)
    flags = {"data_dir": toy, "detector_weights": tiny_detr, "table": "mine.toml", "seeds": 2}
    return partial(running.run_stage, "Ablation", **flags)


def read_table_file(name):
    [directory] = Path("work/ablations").glob("mine-*")
    return (directory / name).read_text()


def test_ablation_reuses_features_and_runs(run_ablation, toy, tiny_detr):
    running.run_stage("ScoreModel", data_dir=toy, detector_weights=tiny_detr, blocks=2)
    run_ablation()
    assert len(list(Path("work/models").glob("*.h5"))) == 3 * 2
    assert len(list(Path("work/features").glob("*.h5"))) == 2
    assert run_ablation() == set()

    rows = list(csv.DictReader(read_table_file("table.csv").splitlines()))
    names = ["'=plain|<b>_1", "interaction=concat width=8", "interaction=concat width=24"]
    assert [row["row"] for row in rows] == names
    for row in rows:
        runs = [Path("work/runs", name, "metrics.json") for name in row["runs"].split()]
        seeds = [json.loads(path.read_text())["overall"] for path in runs]
        assert float(row["mean"]) == pytest.approx(mean(seeds), abs=0.01)
        assert float(row["standard_deviation"]) == pytest.approx(stdev(seeds), abs=0.01)
        assert float(row["questions_per_second"]) > 0
        assert row["paper"] == ""  # the toy is not the paper's data
    gain = float(rows[1]["mean"]) - float(rows[0]["mean"])
    assert float(rows[1]["difference"]) == pytest.approx(gain, abs=0.02)
    assert int(rows[1]["parameters"]) < int(rows[2]["parameters"])
    assert r"=plain\|\<b\>_1" in read_table_file("table.md")
    assert r"\_1" in read_table_file("table.tex")
    assert r"$\pm$" in read_table_file("table.tex")


def test_ablation_on_paper_data_shows_the_published_score(run_ablation, monkeypatch):
    monkeypatch.setattr(results, "VQA2_VAL_QUESTIONS", 6)
    run_ablation(seeds=1, rows="=plain|<b>_1")
    assert "66.04" in read_table_file("table.md")
    assert "rule 2016" in read_table_file("table.md")
    [row] = csv.DictReader(read_table_file("table.csv").splitlines())
    metrics = json.loads(Path("work/runs/latest/metrics.json").read_text())["other_rules"]["2016"]
    assert [float(row["interval_low"]), float(row["interval_high"])] == metrics["interval"]


def compute_probabilities(run):
    """Return a run's [Q, answers] probabilities, and its answers. The questions are one batch."""
    [questions] = Path("work/questions").glob("*-val-*.h5")
    [features] = Path("work/features").glob("*-val-*.h5")
    model = Predictor.load(Path("work/runs", run, "model.h5"), RuntimeSettings(device="cpu"))
    logits = []
    model.backend.network.register_forward_hook(lambda *call: logits.append(call[-1]))
    predictions = model.predict_split(Questions.load(questions), features).answers
    probabilities = logits[0].softmax(-1).numpy()
    if model.uncertainty:
        probabilities = model.uncertainty.calibration.calibrate(probabilities)
    assert [model.answers[index] for index in probabilities.argmax(1)] == predictions
    return torch.from_numpy(probabilities), model.answers


def test_ensemble_averages_the_seeds_probabilities(run_ablation):
    flags = {"table": "baselines", "rows": "butd", "seeds": 3, "min_answer_count": 1}
    run_ablation(**flags)
    shutil.rmtree("work/features")
    assert run_ablation(ensemble=True, **flags) == {"features", "predictions"}
    assert run_ablation(ensemble=True, **flags) == set()

    tables = (path.read_text() for path in Path("work/ablations").glob("*/table.csv"))
    [row] = csv.DictReader(next(text for text in tables if "ensemble" in text).splitlines())
    seeds, [answers, *_] = zip(*map(compute_probabilities, row["runs"].split()), strict=True)
    expected = torch.stack(seeds).mean(0).max(1)
    ensemble = Predictions.load(*Path("work/predictions").glob("butd-ensemble-*.h5"))
    assert ensemble.answers == [answers[best] for best in expected.indices]
    np.testing.assert_allclose(ensemble.probabilities, expected.values, rtol=1e-4)
    Path("ensemble.json").write_bytes(ensemble.to_json())
    metrics = score_files("toy/v2_mscoco_val2014_annotations.json", "ensemble.json")
    figures = [float(row[name]) for name in results.ENSEMBLE_COLUMNS]
    assert figures == [metrics["overall"], *metrics["interval"]]


def test_ensemble_reuses_cached_text_embeddings(run_ablation, monkeypatch):
    write_siglip(Path("siglip"))
    flags = {"detector": "siglip", "detector_weights": "siglip", "image_size": 56, "regions": 5}
    flags |= {"table": "baselines", "rows": "ban", "word_width": None}
    run_ablation(**flags)
    monkeypatch.setattr(TextModel, "read", None)
    assert run_ablation(ensemble=True, **flags) == {"predictions"}


def test_ablation_runs_rows_with_imported_and_extracted_features(toy):
    source = write_layout("original", [path.name for path in toy.glob("*/*.jpg")])
    Path("mine.toml").write_text(f'[rows]\nimported = {{features = "{source}"}}\nextracted = {{}}')
    flags = running.WEIGHTLESS_FLAGS | {"data_dir": toy, "table": "mine.toml", "seeds": 1}
    assert "images" in running.run_stage("Ablation", **flags)
    rows = csv.DictReader(read_table_file("table.csv").splitlines())
    paths = [Path("work/runs", row["runs"], "metrics.json") for row in rows]
    assert [json.loads(path.read_text())["detector"] for path in paths] == ["imported", "Colours"]


def test_compare_gives_the_difference_between_two_runs(toy, tiny_detr, capsys):
    flags = {"data_dir": toy, "detector_weights": tiny_detr}
    running.run_stage("ScoreModel", **flags, model="mlin,qbn")
    runs = [str(*Path("work/runs").glob(f"{model}-*")) for model in ("mlin", "qbn")]
    first, second = (json.loads(Path(run, "metrics.json").read_text())["overall"] for run in runs)
    capsys.readouterr()
    main(["compare", *runs, "--json"])
    gain = json.loads(capsys.readouterr().out)
    assert gain["low"] <= gain["points"] <= gain["high"]
    assert gain["points"] == pytest.approx(second - first, abs=0.01)

    running.run_stage("ScoreModel", **flags, max_images=2)
    with pytest.raises(SystemExit, match="1"):
        main(["compare", runs[0], "work/runs/latest"])
    assert "different questions" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("[row]\na = {}", {}, "has the sections base, rows, grid, paper"),
        ("[rows]\na = {block = 2}", {}, "Did you mean blocks"),
        ("[grid]\nwidth = 8", {}, "grid.width"),
        ("", {}, "neither"),
        ("[rows]\na = {}", {"rows": "b"}, "--rows b: choose from a"),
        ("[rows]\na = {}", {"eval_split": "test"}, "cannot be scored"),
        ("[rows]\na = {}", {"ensemble": True, "seeds": 1}, "--ensemble needs --seeds 2"),
        ("", {"table": "baseline"}, "neither a file nor one of baselines, "),
    ],
)
def test_ablation_rejects_an_invalid_table_before_any_work(run_ablation, text, flags, message):
    Path("mine.toml").write_text(text)
    with pytest.raises(PipelineError, match=message):
        run_ablation(**flags)
    assert not running.get_artifact_mtimes()
