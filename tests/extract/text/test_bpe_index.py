import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from vqaflow.extract.text.bpe_index import BpeIndex

CORPUS = ["the cat sat on the mat", "that hat is on the other cat", "is the theme a math theme?"]


@pytest.fixture(scope="module")
def tokenizer():
    """A BPE of the same form as SigLIP 2's."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    special_tokens = ["<unk>", "<0xC3>", "<0xA9>"]
    trainer = trainers.BpeTrainer(vocab_size=50, special_tokens=special_tokens, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


@given(st.lists(st.sampled_from([*"the cam?é猫", "the ", "at", "<unk>"]), max_size=20).map("".join))
def test_load_partial_vocabulary_gives_tokens_of_full_model(tokenizer, text):
    index = BpeIndex.from_tokenizer_json(tokenizer.to_str())
    restricted = Tokenizer.from_str(index.base_tokenizer)
    index.load_partial_vocabulary(restricted, [text])
    actual, expected = restricted.encode(text), tokenizer.encode(text)
    assert (actual.ids, actual.offsets) == (expected.ids, expected.offsets)


def test_from_tokenizer_json_skips_tokenizer_that_rewrites_text(tokenizer):
    other = Tokenizer.from_str(tokenizer.to_str())
    other.pre_tokenizer = pre_tokenizers.ByteLevel()
    assert BpeIndex.from_tokenizer_json(other.to_str()) is None
