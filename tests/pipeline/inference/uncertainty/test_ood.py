import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.data.text.tokenizer import encode_questions, train_word_tokenizer
from vqaflow.pipeline.inference.uncertainty.ood import QuestionOodDetector
from vqaflow.pipeline.inference.uncertainty_fitting import fit_image_detector


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(50, 300))
def test_image_ood_detector_accepts_only_the_training_clusters(seed, training_count):
    torch.manual_seed(seed)
    centers = 3 * torch.randn(3, 32)

    def sample_first_two_clusters(count):
        return centers[torch.arange(count) % 2] + torch.randn(count, 32)

    training_images = sample_first_two_clusters(training_count)
    detector = fit_image_detector(training_images, np.arange(training_count))
    assert detector.is_in_distribution(sample_first_two_clusters(99).numpy()).mean() > 0.9
    third_cluster = centers[2] + torch.randn(99, 32)
    assert not detector.is_in_distribution(third_cluster.numpy()).any()


def test_question_ood_detector_rejects_new_words_and_new_word_order():
    questions = ["What colour is it?", "Is it a red circle?"] * 10
    tokenizer = train_word_tokenizer(questions, 1)
    tokens = encode_questions(tokenizer, questions, 9)
    detector = QuestionOodDetector.from_repeated_ngrams(tokens, np.arange(20))
    expected = {
        "is it a RED circle": True,
        "What sport is it?": False,
        "Circle is what red?": False,
        "?": False,
    }
    actual = detector.is_in_distribution(encode_questions(tokenizer, list(expected), 9))
    assert actual.tolist() == list(expected.values())
