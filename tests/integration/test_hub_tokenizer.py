from tests.support.tokenization import tokenize_to_words
from vqaflow.extract.hub import load_hub_tokenizer


def test_encode_questions_keeps_bert_special_tokens_when_truncating():
    tokenizer = load_hub_tokenizer("google-bert/bert-base-uncased")
    expected = "[CLS] is the fr ##is [SEP]".split()
    assert tokenize_to_words(tokenizer, "Is the Frisbee red?", 6) == expected
