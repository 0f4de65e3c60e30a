"""`ask`, from Python and from the command line, with trained models."""

import json
import math
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import vqaflow
from tests.support.running import run_stage
from tests.support.shapes import draw_shape, write_csv
from vqaflow.pipeline.cli import inference, main
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.inference.figure import draw_figure

LATEST_MODEL = "work/runs/latest/model.h5"


@pytest.fixture(scope="module")
def predictor(tiny_run_directory):
    return vqaflow.load(tiny_run_directory / LATEST_MODEL)


@pytest.mark.parametrize("model", ["mlin", "qbn"])
def test_ask_matches_predict_stage_without_work_directory(toy, tiny_detr, model):
    run_stage("ScoreModel", data_dir=toy, detector_weights=tiny_detr, model=model, epochs=10)
    predictions = Predictions.load(next(Path("work/predictions").glob("*.h5")))
    questions = Questions.load(next(Path("work/questions").glob("*val*.h5")))
    shutil.copy(LATEST_MODEL, "copy.h5")
    shutil.rmtree("work")
    predictor = vqaflow.load("copy.h5", device="cpu")
    top_answers = [
        predictor.ask(toy / "val2014" / name, question).answers[0]
        for name, question in zip(questions.image_names, questions.questions, strict=True)
    ]
    assert [top.answer for top in top_answers] == predictions.answers
    probabilities = [top.probability for top in top_answers]
    assert probabilities == pytest.approx(predictions.probabilities, abs=1e-3)


def test_ask_command_prints_json_and_draws_figures(tiny_run_directory, monkeypatch, capsys):
    draw_shape("blue", "square", seed=1000).save("new.png")
    command = ["ask", str(tiny_run_directory / LATEST_MODEL), "new.png", "What colour, Ada?"]
    predictors = []

    def load_predictor_once(arguments, load_predictor=inference.load_model_argument):
        if not predictors:
            predictors.append(load_predictor(arguments))
        return predictors[0]

    # The second command then reuses the features of the occluded images.
    monkeypatch.setattr(inference, "load_model_argument", load_predictor_once)
    main([*command, "--json", "--top", "3", "--figure", "out/figure.png"])
    reply = json.loads(capsys.readouterr().out)
    assert len(reply["answers"]) == 3
    assert reply["answers"][0]["answer"] == "blue"
    assert reply["unknown_words"] == ["Ada"]
    assert reply["sure"] == (not reply["doubts"])
    assert len(reply["evidence"]["boxes"]) == len(reply["evidence"]["weights"]) > 1
    assert sum(reply["evidence"]["weights"]) == pytest.approx(1)
    main([*command, "--figure", "panels.png", "--attention"])
    assert Image.open("out/figure.png").height + 200 < Image.open("panels.png").height
    with pytest.raises(SystemExit, match="1"):
        main([*command, "--figure", "new.png"])
    assert Image.open("new.png").size == (160, 120)


@pytest.mark.parametrize("question", ["?", "why " * 500, "这是什么颜色", "zzz qqq"], ids=len)
@pytest.mark.parametrize("size", [(1, 1), (4000, 3)], ids=str)
def test_ask_returns_finite_results_for_edge_case_inputs(predictor, question, size):
    reply = predictor.ask(Image.new("L", size), question, top=100)
    probabilities = [probability for _, probability in reply.answers]
    assert reply.out_of_distribution
    assert not any(probabilities)
    assert math.isclose(reply.evidence.weights.sum(), 1)
    assert draw_figure(reply, attention=True).height < 2000


def test_predict_command_reports_same_abstentions_as_ask(
    trained_run_directory, monkeypatch, capsys
):
    predictor = vqaflow.load(trained_run_directory / LATEST_MODEL)
    shutil.copy(trained_run_directory / "mine/photos/0.jpg", "new.jpg")
    questions = ["What colour is it?", "Who won the league in spring?"]
    write_csv("new.csv", [["new.jpg", question, ""] for question in questions])
    monkeypatch.setattr(inference, "load_model_argument", lambda _: predictor)
    main(["predict", "model.h5", "new.csv", "--json"])
    stdout, stderr = capsys.readouterr()
    output = json.loads(stdout)
    replies = [predictor.ask("new.jpg", question) for question in questions]
    assert [row["sure"] for row in output["predictions"]] == [True, False]
    assert output["doubts"] == Counter(replies[0].doubts + replies[1].doubts)
    assert "Not sure of 1 of 2 answers" in stderr
    assert f"1 question(s): {replies[1].doubts[0]}" in stderr


def test_load_rejects_different_detector_weights(tiny_detr):
    with pytest.raises(PipelineError, match="other detector weights"):
        vqaflow.load(
            Path(__file__).parents[1] / "data/format-1/mlin.h5", detector_weights=tiny_detr
        )
