import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from vqaflow.models.layers import Classifier, Standardize, attend


@pytest.mark.parametrize("is_masked", [False, True])
@settings(max_examples=25)
@given(
    counts=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    head_count=st.sampled_from([1, 2, 4]),
)
def test_attend_in_bf16_matches_torch_kernel(counts, head_count, is_masked):
    torch.manual_seed(sum(counts))
    queries = torch.randn(len(counts), 3, 8)
    keys_values = torch.randn(len(counts), 5, 16)
    mask = torch.arange(5) < torch.tensor(counts)[:, None] if is_masked else None
    actual = attend(queries.bfloat16(), keys_values.bfloat16(), head_count, mask, 0)
    expected = attend(queries, keys_values, head_count, mask, 0)
    torch.testing.assert_close(actual.float(), expected, atol=0.03, rtol=0.01)


@pytest.mark.parametrize("mask", [None, torch.arange(5)[None] < 3])
def test_attend_with_aligned_keys_matches_torch_kernel(mask, monkeypatch):
    torch.manual_seed(0)
    queries = torch.randn(1, 3, 8)
    keys_values = torch.randn(1, 5, 16)
    expected = attend(queries, keys_values, 2, mask, 0)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(attend(queries, keys_values, 2, mask, 0), expected)


def test_attend_dropout_in_bf16_preserves_mean():
    torch.manual_seed(0)
    queries = torch.zeros(1, 4000, 1).bfloat16()
    keys_values = torch.ones(1, 1, 2).bfloat16()
    attended = attend(queries, keys_values, 1, None, 0.25).float()
    assert (attended == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert attended.mean() == pytest.approx(1, abs=0.03)


def test_classifier_gpu_padding_preserves_logits(monkeypatch):
    classifier = Classifier(8, 13)
    values = torch.randn(3, 8)
    expected = classifier(values)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(classifier(values), expected)


@given(seed=st.integers(0, 99), scale=st.floats(0.01, 100))
def test_standardize_normalizes_channels_and_zeroes_constant_channel(seed, scale):
    torch.manual_seed(seed)
    samples = F.pad(scale * (torch.randn(50, 3) + 4), (0, 1), value=7)
    standardize = Standardize(4)
    standardize.fit(samples)
    std, mean = torch.std_mean(standardize(samples), dim=0, correction=0)
    torch.testing.assert_close(mean, torch.zeros(4), atol=1e-3, rtol=0)
    torch.testing.assert_close(std, torch.tensor([1.0, 1, 1, 0]), atol=1e-3, rtol=0)
