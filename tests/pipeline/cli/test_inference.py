from dataclasses import replace

import pytest
from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.cli import inference, main


@pytest.mark.parametrize(
    ("doubts", "expected_first_line"),
    [([], " 99.9%  blue"), (["It is dark.", "It is far."], "Not sure. It is dark. It is far.")],
)
def test_ask_command_prints_abstention_reasons_first(
    monkeypatch, capsys, doubts, expected_first_line
):
    Image.new("RGB", (8, 8), "blue").save("new.png")
    predictor = build_numpy_predictor()
    reply = replace(predictor.ask("new.png", QUESTION), doubts=doubts)
    monkeypatch.setattr(predictor, "ask", lambda *_, **__: reply)
    monkeypatch.setattr(inference, "load_model_argument", lambda _: predictor)
    main(["ask", "model.h5", "new.png", QUESTION, "--top", "1"])
    assert capsys.readouterr().out.splitlines()[0] == expected_first_line
    assert "evidence" not in vars(reply)  # it is slow, and the text output does not need it
