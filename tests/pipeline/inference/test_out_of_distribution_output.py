"""No output shows a probability for input that the calibration does not cover."""

import json

import pandas as pd
import pytest
from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline import cli
from vqaflow.pipeline.inference.figure import describe_answers, draw_evidence_panel


@pytest.fixture
def run_ask(monkeypatch, capsys):
    monkeypatch.setattr(cli.inference, "load_model_argument", lambda _: build_numpy_predictor())
    Image.new("RGB", (8, 8), "red").save("red.png")

    def run(*arguments):
        cli.main(["ask", "model.h5", "red.png", *arguments])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(("color", "question"), [("red", "Why?"), ("#ff8040", QUESTION)])
def test_reply_has_ranked_answers_without_probabilities(color, question):
    reply = build_numpy_predictor().ask(Image.new("RGB", (8, 8), color), question)
    assert reply.out_of_distribution
    assert reply.answers == [("red", 0), ("green", 0), ("blue", 0)]
    assert not reply.evidence.without.any()
    assert "%" not in describe_answers(reply) + draw_evidence_panel(reply, 32).label


def test_predict_table_gives_probability_0_and_still_scores_the_answer():
    Image.new("RGB", (8, 8), "red").save("red.png")
    table = pd.DataFrame({"image": "red.png", "question": ["Why?"], "answer": "red"})
    frame, metrics = build_numpy_predictor().predict_table(table)
    assert (frame.probability.tolist(), metrics["overall"]) == ([0], 100)


def test_ask_command_prints_no_percentage(run_ask):
    assert run_ask("Why?", "--top", "1").splitlines()[1:] == ["   n/a  red"]
    reply = json.loads(run_ask("Why?", "--json"))
    assert reply["out_of_distribution"]
    assert reply["answers"][0] == {"answer": "red", "probability": 0}


def test_ask_command_reads_choices_as_csv_row(run_ask):
    lines = run_ask(QUESTION, "--choices", '"teal, dark", red').splitlines()
    assert lines == [" 99.9%  red", "  0.0%  teal, dark"]
