"""--model zero-shot in the pipeline, with a tiny BLIP-VQA."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import vqaflow
from tests.support.custom_data import LATEST, make_plan, read_latest_json, run_custom
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import COLORS, SHAPES, write_csv, write_shape_images
from tests.support.tiny_vlm import write_blip
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.zero_shot.policy import NOT_CALIBRATED

FLAGS = WEIGHTLESS_FLAGS | {"dataset": "custom", "data_dir": "mine", "model": "zero-shot"}


@pytest.fixture(scope="module")
def vlm_directory(tmp_path_factory):
    # The name makes it a model that was trained on many public data sets.
    return write_blip(tmp_path_factory.mktemp("models") / "smolvlm-tiny")


@pytest.fixture
def rows():
    return write_shape_images(Path("mine"), 20)


def run_zero_shot(stage="FullPipeline", **flags):
    return run_custom(stage, **{"detector": FLAGS["detector"], "model": "zero-shot"} | flags)


def test_labeled_rows_calibrate_a_model_that_ask_and_use_model_load(rows, vlm_directory, capsys):
    write_csv("mine/train.csv", rows[:32])
    write_csv("mine/val.csv", rows[32:])
    Path("answers.txt").write_text("\n".join([*COLORS, *SHAPES]))
    flags = {"vlm": str(vlm_directory), "answer_list": "answers.txt"}
    assert "features" not in run_zero_shot(**flags)
    metrics = read_latest_json("metrics.json")
    assert "many public VQA data sets" in metrics["contamination"]
    assert metrics["contamination"] in capsys.readouterr().out
    assert metrics["contamination"] in (LATEST / "report.html").read_text()
    assert list(metrics["controls"]) == ["question_type_prior"]
    assert not run_zero_shot(**flags)

    table = pd.read_csv(LATEST / "predictions.csv")
    shutil.copy(LATEST / "model.h5", "model.h5")
    moved_directory = shutil.copytree(vlm_directory, "moved")
    model = vqaflow.load("model.h5", vlm=moved_directory)
    for row in table.itertuples():
        reply = model.ask(f"mine/{row.image}", row.question)
        assert reply.answers[0] == (row.prediction, pytest.approx(row.probability, abs=2e-3))
        assert reply.answer in model.answers
        assert NOT_CALIBRATED not in reply.doubts

    assert "vlm" not in run_zero_shot("ScoreModel", model=None, vlm=None, use_model="model.h5")
    pd.testing.assert_frame_equal(pd.read_csv(LATEST / "predictions.csv"), table)
    with pytest.raises(PipelineError, match="other weights"):
        vqaflow.load("model.h5", vlm=write_blip(Path("other"), seed=1))
    with pytest.raises(PipelineError, match="zero-shot model, which has no network"):
        make_plan(from_model="model.h5")


def test_table_without_labels_is_answered_whole(rows, vlm_directory):
    pd.DataFrame([row[:2] for row in rows[:6]], columns=["image", "question"]).to_csv("mine/q.csv")
    run = vqaflow.train(**FLAGS | {"vlm": str(vlm_directory)})
    table = pd.read_csv(run.folder / "predictions.csv", keep_default_na=False)
    assert (run.metrics, len(table), table.sure.any()) == ({}, 6, False)
    assert "Not scored" in (run.folder / "report.html").read_text()
    assert run.model.ask(f"mine/{rows[0][0]}", rows[0][1]).answer == table.prediction[0]


@pytest.mark.parametrize("has_unlabeled_train", [False, True])
def test_plan_scores_all_of_val_without_training_labels(rows, has_unlabeled_train):
    write_csv("mine/val.csv", rows[:10])
    if has_unlabeled_train:
        write_csv("mine/train.csv", [[*row[:2], ""] for row in rows[10:]])
    plan = make_plan(model="zero-shot")
    assert (plan.train_splits, plan.settings.vlm.vlm) == ([], "Salesforce/blip-vqa-base")
    assert plan.eval_split.has_answers
    assert len(plan.dataset.get_questions("val").questions) == 10


def test_zero_shot_runs_beside_a_network_in_report_compare_and_ablation(
    rows, vlm_directory, capsys
):
    write_csv("mine/labels.csv", rows[:24])
    Path("run.toml").write_text(f'vlm = "none"\n[zero-shot]\nvlm = "{vlm_directory}"')
    flags = {"config": "run.toml", "vlm": None, "held_out": 0}
    run_zero_shot(model="zero-shot,mcan", **flags)
    assert "zero-shot, mcan on mine" in (LATEST / "report.html").read_text()
    runs = [next(Path("work/runs").glob(f"{name}-*")) for name in ("zero-shot", "mcan")]
    scores = [json.loads((run / "metrics.json").read_text())["overall"] for run in runs]

    capsys.readouterr()
    main(["compare", str(runs[0]), str(runs[1] / "predictions.csv"), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["scores"] == scores
    assert result["points"] == pytest.approx(scores[1] - scores[0], abs=0.01)
    assert any("many public VQA data sets" in caveat for caveat in result["caveats"])

    Path("table.toml").write_text('[grid]\nmodel = ["mcan", "zero-shot"]')
    run_zero_shot("Ablation", model=None, table="table.toml", seeds=2, ensemble=True, **flags)
    row = pd.read_csv(next(Path("work/ablations").glob("*/table.csv"))).iloc[1]
    assert (row["mean"], row.ensemble, row.standard_deviation) == (scores[0], scores[0], 0)
    assert "many public VQA data sets" in capsys.readouterr().out
