import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.support.networks import (
    SIZES,
    make_model_settings,
    make_padded,
    make_random_inputs,
    set_random_weights,
)
from vqaflow.models.text_similarity import TextSimilarityHead
from vqaflow.pipeline.settings.components import NETWORKS
from vqaflow.pipeline.settings.networks import build_network

TEXT_WIDTH = 6  # the first 6 of the features' 10 channels
SIGNS = torch.tensor([1, -1, 0, 0, 0, 0, 0]).double()  # class 0 is "yes", and class 1 is "no"


def build_fitted_network(model, answers=None, **overrides):
    """Return an untrained network whose head is fitted to random embeddings."""
    sizes = SIZES.model_copy(update={"state_width": TEXT_WIDTH, "text_width": TEXT_WIDTH})
    model_settings = make_model_settings(model, detector="siglip", **overrides)
    torch.manual_seed(0)
    network = build_network(model_settings, sizes).double()
    network.matching.fit_regions(torch.randn(500, SIZES.feature_width).double())
    network.matching.fit_questions(torch.randn(500, TEXT_WIDTH).double())
    if answers is None:
        answers = torch.randn(7, TEXT_WIDTH).double()
    network.matching.fit_answers(answers, torch.ones(7).double(), SIGNS, is_new=True)
    return network.eval().requires_grad_(False)


def compute_logits(network, image_embedding, question_embedding):
    features = F.pad(image_embedding, (0, SIZES.feature_width - TEXT_WIDTH))
    regions = make_padded(features.expand(1, 3, -1), [3])
    tokens = make_padded(question_embedding.expand(1, 2, -1), [2])
    return network(regions, tokens)[0]


@pytest.mark.parametrize(
    "model", [name for name in NETWORKS.built_in if not name.endswith("-bert")]
)
@settings(max_examples=3)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 9)), min_size=2, max_size=3))
def test_head_ignores_padding_and_other_rows(model, batch_counts):
    network = set_random_weights(build_fitted_network(model))
    regions, tokens = make_random_inputs(network, *zip(*batch_counts, strict=True))
    tokens = tokens.with_values(torch.randn(*tokens.mask.shape, TEXT_WIDTH).double())
    boxes = torch.rand(*regions.mask.shape, 4).double()
    batch_logits = network(regions, tokens, boxes)
    assert batch_logits.shape == (len(batch_counts), SIZES.answers)
    for row, (region_count, word_count) in enumerate(batch_counts):
        logits = network(
            make_padded(regions.values[row, None, :region_count], [region_count]),
            make_padded(tokens.values[row, None, :word_count], [word_count]),
            boxes[row, None, :region_count],
        )
        torch.testing.assert_close(logits[0], batch_logits[row])


def test_untrained_head_predicts_answer_similar_to_image():
    answers = torch.cat([-torch.ones(1, TEXT_WIDTH), torch.eye(TEXT_WIDTH)]).double()
    network = build_fitted_network("mlin", answers, match_question=False)
    for index in range(2, 7):
        assert compute_logits(network, answers[index], answers[0]).argmax() == index


def test_untrained_head_favors_yes_for_question_similar_to_image():
    network = build_fitted_network("mlin", match_answers=False)
    question = torch.eye(TEXT_WIDTH)[0].double()
    similar = compute_logits(network, question, question)
    opposite = compute_logits(network, -question, question)
    assert (similar[0] - similar[1]) - (opposite[0] - opposite[1]) > 3


def test_fit_answers_zeroes_probes_of_yes_and_no():
    has_probe = build_fitted_network("mlin").matching.answer_probes.any(1)
    assert has_probe.tolist() == (SIGNS == 0).tolist()


def test_untrained_head_penalizes_answer_mentioned_in_question():
    width = 768  # only at a realistic width can a cosine be far above the random level
    model_settings = make_model_settings(
        "mlin", detector="siglip", answers_as_text=False, match_answers=False
    )
    head = TextSimilarityHead(model_settings, SIZES.model_copy(update={"text_width": width}))
    basis = torch.eye(width)
    head.fit_answers(basis[:7], torch.ones(7), torch.zeros(7), is_new=True)
    regions = make_padded(torch.ones(1, 1, width), [1])
    words = make_padded(torch.ones(1, 1, model_settings.width), [1])

    def compute_answer_logit(similarity):
        question = similarity * basis[3] + basis[99]
        tokens = make_padded(question[None, None], [1])
        return head(torch.zeros(1, 7), regions, tokens, words)[0, 3]

    assert compute_answer_logit(10) < compute_answer_logit(0) < compute_answer_logit(0.2)
