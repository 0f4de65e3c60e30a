import pytest

from tests.support.tokenization import tokenize_to_words
from vqaflow.pipeline.data.text.tokenizer import train_word_tokenizer


def split_words(question, style):
    return tokenize_to_words(train_word_tokenizer([question], 1, style=style), question, 256)


def test_vqa_style_lowercases_and_drops_punctuation():
    question = "Is the man\u2019s T-shirt red/blue, or 1,000 (café)?"
    assert split_words(question, "vqa") == "is the mans t shirt red blue or 1000 café".split()


def test_default_style_splits_chinese_characters_and_keeps_accents():
    assert set(train_word_tokenizer(["这是 Café?"], 1).get_vocab()) > {"这", "是", "café"}


def test_whole_style_keeps_numbers_and_signs_but_drops_sentence_punctuation():
    question = "Is the man\u2019s \u201cT-shirt\u201d 1.5cm, \u22125 or 50% (10:30)?"
    expected = "is the mans t shirt 1.5 cm - 5 or 50 % ( 10:30 )".split()
    assert split_words(question, "whole") == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1.5", "15"),
        ("1,5", "15"),
        ("-5", "5"),
        ("50%", "50"),
        (".5", "5"),
        ("1/2", "12"),
        ("10²", "102"),
        ("1½", "11/2"),
        ("5'", '5"'),
        ("A-", "A"),
        ("C#", "C"),
        ("2*3", "2/3"),
        ("これはなんですか", "これはなにいろですか"),
        ("นี่คืออะไร", "นี่สีอะไร"),
    ],
)
def test_whole_style_distinguishes_similar_questions(first, second):
    assert split_words(f"Is it {first}?", "whole") != split_words(f"Is it {second}?", "whole")


def test_whole_style_splits_at_no_break_space():
    assert split_words("Is\xa0it 5\u202fcm?", "whole") == ["is", "it", "5", "cm"]


def test_whole_style_splits_unspaced_scripts_into_letters():
    assert split_words("นี่สีอะไร", "whole") == ["นี่", "สี", "อ", "ะ", "ไ", "ร"]
    assert split_words("これは何ですか。", "whole") == list("これは何ですか")
