"""A model trained with default settings is sure only of in-distribution inputs."""

import numpy as np
import pandas as pd
from PIL import Image

import vqaflow
from tests.support.shapes import draw_shape
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector

QUESTION = "What colour is it?"


def test_blank_image_is_out_of_distribution_regardless_of_features(
    trained_run_directory, monkeypatch
):
    monkeypatch.setattr(
        ImageOodDetector, "compute_distances", lambda _, images: np.zeros(len(images))
    )
    Image.new("RGB", (160, 120), "#eee").save("blank.jpg")
    draw_shape("yellow", "triangle", 5).save("shape.jpg")
    model = vqaflow.load(trained_run_directory / "work/runs/latest/model.h5", sure_above=0)
    questions = pd.DataFrame({"image": ["blank.jpg", "shape.jpg"], "question": QUESTION})
    assert model.predict(questions).sure.tolist() == [False, True]
    assert [model.ask(*row).sure for row in questions.to_numpy()] == [False, True]


def test_default_model_reports_each_abstention_reason(trained_run_directory):
    path = trained_run_directory / "work/runs/latest/model.h5"
    model = vqaflow.load(path)
    draw_shape("red", "square", 999).save("new.jpg")
    reply = model.ask("new.jpg", QUESTION)
    assert (reply.answer, reply.doubts) == ("red", [])
    assert "question is unlike" in model.ask("new.jpg", "What sport is this?").doubts[0]
    for image in (Image.new("RGB", (160, 120), "#eee"), Image.effect_noise((99, 99), 60)):
        assert "image is unlike" in model.ask(image, QUESTION).doubts[0]
    [reason] = vqaflow.load(path, sure_above=1).ask("new.jpg", QUESTION).doubts
    assert "below 100%" in reason
    assert path.stat().st_size < 20e6
