from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from vqaflow.pipeline.inference.attribution import Explainer
from vqaflow.pipeline.inference.figure import (
    draw_attention_panels,
    draw_evidence_panel,
    draw_figure,
)
from vqaflow.pipeline.inference.reply import Answer, Reply


def make_reply(log_odds=4.0):
    """Return a reply about a white image, whose answer gets `log_odds` from the right region."""

    def rescore_masks(masks):
        logits = log_odds * masks[:, 1]
        return np.stack([logits, logits, 1 / (1 + np.exp(-logits))], 1)

    explainer = Explainer(
        image=Image.new("RGB", (200, 100), "white"),
        boxes=np.array([[0, 0, 80, 100], [120, 0, 200, 50]]),
        classes=np.array([1, 18]),
        attention={"map": np.array([0.25, 0.75])},
        rescore_masks=rescore_masks,
    )
    answers = [Answer("so", 1 / (1 + np.exp(-log_odds)))]
    return Reply(
        question="Why?",
        answers=answers,
        doubts=[],
        unknown_words=[],
        unread="",
        explainer=explainer,
    )


@pytest.mark.parametrize(
    ("log_odds", "label"), [(4, "goes from 98% to 50%"), (0.1, "holds without it")]
)
def test_evidence_panel_is_bright_where_answer_depends_on_image(log_odds, label):
    panel = draw_evidence_panel(make_reply(log_odds), 100)
    assert label in panel.label
    assert panel.image.getpixel((80, 12))[0] == 255 > 2 * panel.image.getpixel((20, 25))[0]


def test_attention_panel_brightness_follows_weights():
    [(label, image)] = draw_attention_panels(make_reply(), 100)
    assert label == "map (75%)"
    high, low, outside = (image.getpixel(point)[0] for point in [(80, 12), (20, 25), (80, 40)])
    assert 255 == high > low > outside


def test_draw_figure_renders_accented_greek_and_cyrillic_letters():
    reply = make_reply()
    figures = {draw_figure(replace(reply, question=letter), 32).tobytes() for letter in "éüßЖλ"}
    assert len(figures) == 5
