"""`Predictor`, on a back end that is not torch."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.uncertainty import abstention

PROGRAM_WITHOUT_TORCH = """
import sys

sys.path.insert(0, sys.argv[1])
sys.modules.update(torch=None, torchvision=None, transformers=None)  # makes their import fail

from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.inference.figure import draw_figure

image = Image.new("RGB", (40, 20), "blue")
image.save("a.png")
with open("table.csv", "w") as file:
    file.write(f"image,question,answer\\na.png,{QUESTION},blue\\n")
predictor = build_numpy_predictor()
reply = predictor.ask("a.png", QUESTION)
draw_figure(reply, attention=True)
metrics = predictor.evaluate("table.csv")
print(reply.answer, reply.sure, len(reply.evidence.boxes), metrics["overall"])
"""


@pytest.fixture
def predictor():
    return build_numpy_predictor()


def test_predictor_answers_explains_and_evaluates_without_torch():
    command = [sys.executable, "-c", PROGRAM_WITHOUT_TORCH, Path(__file__).parents[3]]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "blue True 16 100.0\n", result.stderr


def test_predict_matches_ask_and_counts_abstention_reasons(predictor):
    for color in ("red", "blue", "white"):
        Image.new("RGB", (8, 8), color).save(f"{color}.png")
    rows = [("white.png", QUESTION), ("red.png", QUESTION), ("blue.png", "Why?")]
    rows += [("blue.png", QUESTION), ("white.png", "Why?")]
    frame = predictor.predict(pd.DataFrame(rows, columns=["image", "question"]))
    replies = [predictor.ask(*row) for row in rows]
    assert frame.prediction.tolist() == [reply.answer for reply in replies]
    expected_probabilities = [reply.answers[0].probability for reply in replies]
    assert frame.probability.tolist() == pytest.approx(expected_probabilities, abs=1e-4)
    assert frame.sure.tolist() == [reply.sure for reply in replies]
    assert frame.sure.tolist() == [False, True, False, True, False]
    assert frame.attrs["doubts"][abstention.IMAGE_OUT_OF_DISTRIBUTION] == 2
    assert frame.attrs["doubts"][abstention.QUESTION_OUT_OF_DISTRIBUTION] == 2


def test_copy_without_occlusion_masks_regions(predictor):
    image = Image.new("RGB", (40, 20))
    image.paste("blue", (20, 0, 40, 20))
    reply = predictor.ask(image, QUESTION).copy_without_occlusion()
    assert reply.evidence.boxes.tolist() == reply.boxes.tolist()
    assert reply.evidence.weights.argmax() == 1


@pytest.mark.parametrize(
    ("question", "message"),
    [("Why?", "not an image"), (" ", "Ask a question"), ("\udcff", "UTF-8")],
    ids=["corrupt image", "blank question", "invalid text"],
)
def test_ask_rejects_invalid_input(predictor, question, message):
    with pytest.raises(PipelineError, match=message):
        predictor.ask(b"", question)
