"""Networks are built from their settings and sizes alone, without `vqaflow.pipeline`."""

import pytest
import torch

from tests.support.networks import SIZES, make_padded, make_random_inputs
from vqaflow.models.ban import Ban
from vqaflow.models.butd import Butd
from vqaflow.models.config.base import QuestionSettings
from vqaflow.models.config.bert import BertQuestionsSettings
from vqaflow.models.config.frozen import FrozenQuestionsSettings
from vqaflow.models.config.gru import GruQuestionsSettings
from vqaflow.models.config.lstm import LstmQuestionsSettings
from vqaflow.models.config.transformer import TransformerQuestionsSettings
from vqaflow.models.dfaf import Dfaf, DfafBert
from vqaflow.models.mcan import Mcan
from vqaflow.models.mfh import Mfh
from vqaflow.models.mlin import Mlin, MlinBert
from vqaflow.models.qbn import Qbn
from vqaflow.models.text_similarity import ANSWER_EMBEDDING_WIDTH

NETWORK_CLASSES = [Mlin, MlinBert, Qbn, Mcan, Butd, Mfh, Ban, Dfaf, DfafBert]
LSTM = LstmQuestionsSettings(word_width=8)
QUESTION_SETTINGS = [
    TransformerQuestionsSettings(word_width=8),
    LSTM,
    GruQuestionsSettings(word_width=8),
    BertQuestionsSettings(),
    FrozenQuestionsSettings(),
]
TEXT_WIDTH = 6
TEXT_SIZES = SIZES.model_copy(update={"state_width": TEXT_WIDTH, "text_width": TEXT_WIDTH})


def build_directly(network_class, questions, sizes=TEXT_SIZES, **overrides):
    settings = network_class.Settings(
        blocks=1, width=8, heads=2, head_width=4, questions=questions, **overrides
    )
    return network_class(settings, sizes).double()


@pytest.mark.parametrize("questions", QUESTION_SETTINGS, ids=lambda item: item.question_encoder)
@pytest.mark.parametrize("network_class", NETWORK_CLASSES)
def test_network_builds_with_every_question_encoder(network_class, questions):
    network = build_directly(network_class, questions)
    regions, tokens = make_random_inputs(network, regions=[6, 2], words=[3, 9])
    if questions.frozen_model is not None:
        tokens = make_padded(torch.randn(2, 9, TEXT_WIDTH).double(), [3, 9])
    assert network.question_encoder.Settings is type(questions)
    assert network(regions, tokens).shape == (2, SIZES.answers)


@pytest.mark.parametrize("network_class", NETWORK_CLASSES)
def test_network_with_answers_as_text_takes_class_count(network_class):
    network = build_directly(network_class, LSTM, answers_as_text=True)
    inputs = make_random_inputs(network, regions=[6, 2], words=[3, 9])
    assert network.sizes == TEXT_SIZES
    assert network.output_count == SIZES.answers + ANSWER_EMBEDDING_WIDTH
    assert network(*inputs).shape == (2, SIZES.answers)


@pytest.mark.parametrize(
    ("questions", "overrides", "message"),
    [
        (None, {}, "MlinSettings.questions is None"),
        (QuestionSettings(question_encoder="rnn"), {}, "Unknown question_encoder 'rnn'"),
        (FrozenQuestionsSettings(), {}, "needs DataSizes.state_width"),
        (LSTM, {"match_answers": True}, "need DataSizes.text_width"),
    ],
)
def test_network_rejects_incomplete_config(questions, overrides, message):
    with pytest.raises(ValueError, match=message):
        build_directly(Mlin, questions, SIZES, **overrides)


def test_gru_output_is_projected_to_network_width():
    network = build_directly(Dfaf, GruQuestionsSettings(word_width=8, gru_width=11))
    _, tokens = make_random_inputs(network, regions=[2], words=[4])
    assert network.question_encoder.gru.hidden_size == 11
    assert network.question_encoder(tokens).values.shape[-1] == network.settings.width
