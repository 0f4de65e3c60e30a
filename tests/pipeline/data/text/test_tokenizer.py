import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tokenization import tokenize_to_words
from vqaflow.pipeline.data.text.tokenizer import (
    encode_questions,
    get_vocabulary,
    train_word_tokenizer,
)

QUESTION_LISTS = st.lists(st.text(), min_size=1, max_size=5)
UNKNOWN_ID = 1


def test_encode_questions_truncates_and_maps_rare_words_to_unknown():
    tokenizer = train_word_tokenizer(["is it red", "is it blue"], min_count=2)
    assert tokenize_to_words(tokenizer, "Is it red, is it?", 4) == ["is", "it", "[UNK]", "is"]
    assert tokenize_to_words(tokenizer, "[PAD]") == ["[UNK]"]
    assert tokenize_to_words(tokenizer, "?") == ["[UNK]"]


@given(QUESTION_LISTS)
def test_encode_questions_returns_vocabulary_ids_then_padding(questions):
    tokenizer = train_word_tokenizer(questions, 1)
    ids, lengths = encode_questions(tokenizer, questions, 5)
    assert (lengths >= 1).all()
    np.testing.assert_array_equal(ids > 0, np.arange(5) < lengths[:, None])
    has_unknown = (ids == UNKNOWN_ID).any(1)
    assert (lengths[has_unknown] == 1).all()  # only a question without words is unknown
    assert get_vocabulary(train_word_tokenizer(questions[::-1], 1)) == get_vocabulary(tokenizer)


@given(QUESTION_LISTS)
def test_train_word_tokenizer_covers_all_training_words_in_whole_style(questions):
    tokenizer = train_word_tokenizer(questions, 1, style="whole")
    ids, lengths = encode_questions(tokenizer, questions, 256)
    has_unknown = (ids == UNKNOWN_ID).any(1)
    assert (lengths[has_unknown] == 1).all()
