from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from vqaflow.pipeline.data.answers.classes import SoftTargets
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.text import replay_rows
from vqaflow.pipeline.data.text.replay_rows import append_replayed_rows, select_replay_pairs
from vqaflow.pipeline.data.text.synthetic_questions import sample_questions
from vqaflow.pipeline.data.text.tokenizer import train_word_tokenizer
from vqaflow.pipeline.data.text.training_set import Vocabularies, tokenize_questions
from vqaflow.pipeline.settings.schema import TextSettings
from vqaflow.pipeline.training.replay import choose_refit_epochs

BASE_QUESTIONS = ["What color?", "What shape?", "What size?"]


def make_training_set(pairs, base_questions=BASE_QUESTIONS):
    """Return the training set of (image key, question) `pairs`, and its image keys."""
    keys, texts = map(list, zip(*pairs, strict=True))
    ids, answers = list(range(len(pairs))), ["a"] * len(pairs)
    questions = Questions(np.array(ids), texts, list(map(str, keys)), np.array(keys, np.uint64))
    annotations = Annotations.from_texts(ids, [["a"]] * len(ids), answers, answers, answers)
    words = [word for text in base_questions for word in text.lower().rstrip("?").split()]
    base = Vocabularies("", words, ["a", "b"])
    data = tokenize_questions([(questions, annotations)], TextSettings(), base=base)
    return replace(data, inherited_questions=base_questions), questions.image_keys


def select_pairs(pairs, **options):
    data, keys = make_training_set(pairs, **options)
    selected = select_replay_pairs(data, keys, np.arange(len(keys)))
    return list(zip(keys[selected.source_rows].tolist(), selected.questions, strict=True))


def test_select_replay_pairs_never_repeats_a_labeled_pair():
    rng = np.random.default_rng(0)
    for _ in range(10):
        labeled = {(int(rng.integers(12)), str(rng.choice(BASE_QUESTIONS))) for _ in range(15)}
        all_pairs = {(key, text) for key, _ in labeled for text in BASE_QUESTIONS}
        respelled = [(key, text.upper().rstrip("?")) for key, text in sorted(labeled)]
        assert sorted(select_pairs(respelled)) == sorted(all_pairs - labeled)


def test_select_replay_pairs_does_not_outvote_a_labeled_question():
    texts = ["What color?"] * 40 + ["What shape?"] * 10
    counts = Counter(text for _, text in select_pairs(list(enumerate(texts))))
    assert counts == {"What shape?": replay_rows.MIN_QUESTION_ROWS - 10, "What size?": 50}


def test_select_replay_pairs_spreads_its_limit_over_all_questions():
    base_questions = [f"Is it {index}?" for index in range(256)]
    pairs = select_pairs([(key, "New?") for key in range(90)], base_questions=base_questions)
    assert Counter(text for _, text in pairs) == dict.fromkeys(base_questions, 4)


def test_append_replayed_rows_marks_them_and_keeps_their_groups():
    data, _ = make_training_set([(7, "New?"), (8, "New?"), (9, "New?"), (9, "Private?")])
    pairs = replay_rows.ReplayPairs(np.array([1, 0, 2]), ["Synthetic?"] * 3)
    targets = SoftTargets(np.array([[1, 0]] * 3), np.array([[0.75, 0.25]] * 3))
    data = append_replayed_rows(data, pairs, targets)
    assert data.is_replayed.tolist() == [False] * 4 + [True] * 3
    assert data.groups.tolist() == [7, 8, 9, 9, 8, 7, 9]
    assert data.target_scores[3:5].tolist() == [[1, 0], [0.75, 0.25]]
    assert data.list_repeated_questions() == ["New?", *BASE_QUESTIONS]
    assert data.list_untrained_answers() == ["b"]


@pytest.mark.parametrize(("replayed_count", "repeat_count"), [(0, 1), (5, 1), (12, 3), (1000, 8)])
def test_repeat_labeled_rows_copies_labels_and_groups(replayed_count, repeat_count):
    data, _ = make_training_set([(7, "New?"), (8, "Other?")])
    data = replace(data, target_classes=np.array([[0], [1]]))
    pairs = replay_rows.ReplayPairs(np.zeros(replayed_count, int), ["Old?"] * replayed_count)
    targets = SoftTargets(np.zeros((replayed_count, 1), int), np.ones((replayed_count, 1)))
    if replayed_count:
        data = append_replayed_rows(data, pairs, targets)
    data = replay_rows.repeat_labeled_rows(data)
    rows = zip(data.questions, data.groups, data.target_classes[:, 0], strict=True)
    expected = {("New?", 7, 0): repeat_count, ("Other?", 8, 1): repeat_count}
    assert Counter(rows) == Counter(expected | {("Old?", 7, 0): replayed_count})
    assert np.flatnonzero(~data.is_replayed).tolist() == [0, 1]


def test_choose_refit_epochs_extends_only_short_fits_with_replayed_rows():
    data, _ = make_training_set([(key, "New?") for key in range(30)])
    assert choose_refit_epochs(data, 2, best_epoch=5, max_epochs=60) == 5
    data = replace(data, replayed_count=20)
    assert choose_refit_epochs(data, 2, best_epoch=5, max_epochs=60) == 20
    assert choose_refit_epochs(data, 2, best_epoch=25, max_epochs=60) == 25
    assert choose_refit_epochs(data, 2, best_epoch=5, max_epochs=8) == 8


def test_sample_questions_follows_the_bigrams():
    tokenizer = train_word_tokenizer(["is it red blue"], 1)
    token_ids = tokenizer.get_vocab() | {"": -1}
    pairs = [("", "is"), ("is", "it"), ("it", "red"), ("it", "blue"), ("it", "[UNK]")]
    bigrams = np.array([(token_ids[a] + 1) << 32 | token_ids[b] for a, b in pairs])
    assert sorted(sample_questions(bigrams, tokenizer)) == ["is it blue?", "is it red?"]
    assert sample_questions(bigrams[:0], tokenizer) == []
