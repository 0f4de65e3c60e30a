import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.support.encoding import CPU
from tests.support.tiny_hub import MAX_POSITIONS, tokenize_text, write_bert
from vqaflow.extract.text.encoders import load_text_model


@pytest.fixture(scope="module")
def encoder(siglip):
    return load_text_model(siglip.directory, CPU, torch.float32)


def test_siglip_text_encoder_matches_reference_on_padded_text(siglip, encoder):
    token_ids = torch.tensor(tokenize_text("is it red?"))
    reference = siglip.reference.text_model
    output = reference(F.pad(token_ids, (0, MAX_POSITIONS - len(token_ids)))[None])
    tokens = F.layer_norm(reference.embeddings.token_embedding.weight[token_ids], [32])
    positions = F.layer_norm(reference.embeddings.position_embedding.weight, [32])
    expected = torch.cat([tokens + positions[: len(token_ids)] / 2, output.pooler_output])
    actual, _ = encoder.read(["Is it RED?", "why"], 64)
    torch.testing.assert_close(actual.float(), expected, atol=5e-3, rtol=0)


@settings(max_examples=25)
@given(st.lists(st.text("ab ?é", max_size=70), min_size=1, max_size=4), st.integers(3, 80))
def test_text_encoder_chunks_long_text_up_to_max_tokens(encoder, texts, max_tokens):
    outputs = encoder.read(texts, max_tokens)
    assert [len(rows) for rows in outputs] == encoder.count_rows(texts, max_tokens)
    for text, rows in zip(texts, outputs, strict=True):
        letter_count = len(text.replace(" ", ""))
        assert min(max_tokens, letter_count + 1) < len(rows) <= max_tokens + 1
        torch.testing.assert_close(rows, encoder.read([text], max_tokens)[0], atol=5e-3, rtol=0)
        truncated_count = len(encoder.find_truncated_suffix(text, max_tokens).replace(" ", ""))
        eos_count = max_tokens // min(max_tokens, MAX_POSITIONS)
        assert letter_count - truncated_count == min(letter_count, max_tokens - eos_count)


def test_hub_text_encoder_returns_hidden_states_and_their_mean(tmp_path):
    reference = write_bert(tmp_path)
    hidden_states = reference(torch.tensor([tokenize_text("why?")])).last_hidden_state[0]
    [actual] = load_text_model(str(tmp_path), CPU, torch.float32).read(["why?"], 64)
    expected = torch.cat([hidden_states, hidden_states.mean(0, keepdim=True)])
    torch.testing.assert_close(actual.float(), expected, atol=5e-3, rtol=0)
