import numpy as np
import pytest

from vqaflow.pipeline.inference.uncertainty.question_hashing import HashedQuestions
from vqaflow.pipeline.inference.uncertainty.question_novelty import QuestionNoveltyDetector

TEMPLATES = ["Is the left disc red?", "Is the right disc blue?"]
DEVIATIONS = [
    "Is the left disc blue?",
    "Is the left disc not red?",
    "Is the left disc red or not?",
    "Is the left",
    "?",
]


def sample_free_form_questions(count, seed):
    rng = np.random.default_rng(seed)
    starts = rng.choice(["What is the", "Is this a", "Where is the", "How old is a"], count)
    words = rng.zipf(1.3, (count, 2))
    return [
        f"{start} a{first} n{last}?" for start, (first, last) in zip(starts, words, strict=True)
    ]


def fit_detector(texts):
    return QuestionNoveltyDetector.fit(texts, np.arange(len(texts)))[0]


@pytest.mark.parametrize("one_off_count", [0, 12, 60, 300])
def test_detector_rejects_changed_templates_despite_one_off_questions(one_off_count):
    detector = fit_detector(TEMPLATES * 150 + sample_free_form_questions(one_off_count, 0))
    assert detector.check_questions(["is the LEFT disc red", *TEMPLATES]).is_in_distribution.all()
    assert not detector.check_questions(DEVIATIONS).is_in_distribution.any()


def test_detector_accepts_new_free_form_questions_but_no_fragments():
    detector = fit_detector(sample_free_form_questions(3000, 0))
    novelty = detector.check_questions(sample_free_form_questions(1000, 1))
    assert novelty.is_repeated.mean() < 0.5
    assert novelty.is_in_distribution.mean() > 0.93
    fragments = ["what is the", "Is this a", "Where is the?", "How"]
    assert not detector.check_questions(fragments).is_in_distribution.any()


def test_detector_rejects_common_prefix_that_ends_on_common_last_word():
    texts = sample_free_form_questions(500, 0) + [
        f"Is there x{index} there?" for index in range(30)
    ]
    novelty = fit_detector(texts).check_questions(["Is there", "Is there x99 there?"])
    assert novelty.is_in_distribution.tolist() == [False, True]


def test_detector_fit_results_equal_those_without_the_group():
    texts = sample_free_form_questions(200, 0)
    groups = np.arange(200) // 4
    _, novelty = QuestionNoveltyDetector.fit(texts, groups)
    for start in range(0, 200, 20):
        detector, _ = QuestionNoveltyDetector.fit(texts[:start] + texts[start + 4 :], groups[4:])
        expected = detector.check_questions(texts[start : start + 4]).is_repeated
        assert novelty.is_repeated[start : start + 4].tolist() == expected.tolist()


def test_detector_stores_nothing_of_question_that_one_group_has():
    private = "Does Jane Doe have measles?"
    groups = np.r_[np.arange(200), np.zeros(5, int)]
    detector, _ = QuestionNoveltyDetector.fit(TEMPLATES * 100 + [private] * 5, groups)
    hashed = HashedQuestions.from_texts([private])
    stored = np.concatenate(detector[:5])
    assert not np.isin(
        np.concatenate([hashed.words, hashed.prefixes, hashed.bigrams]), stored
    ).any()


def test_hashed_questions_distinguish_order_symbols_and_han_characters():
    texts = ["a b", "b a", "a > b", "a < b", "是红色吗", "是蓝色吗"]
    hashed = HashedQuestions.from_texts(texts)
    assert hashed.lengths.tolist() == [3, 3, 4, 4, 5, 5]
    assert len(set(hashed.prefixes[hashed.ends])) == len(texts)


def test_hashed_questions_keep_stored_values():
    assert HashedQuestions.from_texts(["Is it red?"]).prefixes[-1] == 11662946191992195292
