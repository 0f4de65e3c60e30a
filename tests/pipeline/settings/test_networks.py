from pathlib import Path

import torch

from tests.support.example_components import BAG_ENCODER_SOURCE, EXAMPLES_DIRECTORY
from tests.support.networks import SIZES, make_model_settings, make_random_inputs
from vqaflow.models.text_similarity import ANSWER_EMBEDDING_WIDTH
from vqaflow.pipeline.settings.networks import build_network

TEXT_SIZES = SIZES.model_copy(update={"text_width": 6})
TEXT_FLAGS = {"detector": "siglip", "question_encoder": "lstm", "answers_as_text": True}


def test_build_network_passes_output_count_to_custom_network():
    settings = make_model_settings(f"{EXAMPLES_DIRECTORY}/gated_network.py:Gated", **TEXT_FLAGS)
    network = build_network(settings, TEXT_SIZES).double()
    assert network.classifier.out_features == SIZES.answers + ANSWER_EMBEDDING_WIDTH
    assert network.sizes == TEXT_SIZES
    assert network(*make_random_inputs(network, [6], [9])).shape == (1, SIZES.answers)


def test_build_network_initializes_custom_subclass_like_built_in():
    Path("subclass.py").write_text("from vqaflow.models.mcan import Mcan\nclass Copy(Mcan): pass")
    state_dicts = []
    for model in ("mcan", "subclass.py:Copy"):
        settings = make_model_settings(model, **TEXT_FLAGS)
        torch.manual_seed(0)
        state_dicts.append(build_network(settings, TEXT_SIZES).state_dict())
    torch.testing.assert_close(*state_dicts, rtol=0, atol=0)


def test_build_network_uses_current_code_of_custom_question_encoder():
    for gain in (2, 3):
        source = BAG_ENCODER_SOURCE.replace(
            "= settings.questions", f"= {gain} * settings.questions"
        )
        Path("bag.py").write_text(source)
        settings = make_model_settings("mlin", question_encoder="bag.py:Bag", scale=0.5)
        assert build_network(settings, SIZES).question_encoder.scale == gain * 0.5
