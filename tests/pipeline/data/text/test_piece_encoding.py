from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.data.text.tokenizer import UNKNOWN, encode_questions, train_word_tokenizer

# Characters whose normalization depends on their neighbors, and any others.
CHARACTERS = st.sampled_from(" \t\u00a0ab1,.'-?\u0301\u03a3\u732b") | st.characters(codec="utf-8")


@given(questions=st.lists(st.text(CHARACTERS, max_size=20), min_size=2, max_size=5))
def test_encode_questions_equals_encoding_whole_questions(questions):
    tokenizer = train_word_tokenizer(questions[1:], min_count=1)
    ids, lengths = encode_questions(tokenizer, questions, max_tokens=4, quiet=True)
    for question, row, length in zip(questions, ids, lengths, strict=True):
        expected = tokenizer.encode(question).ids or [tokenizer.token_to_id(UNKNOWN)]
        assert row[:length].tolist() == expected
