import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.support.encoding import needs_x86
from vqaflow.extract.optimized.packed_linear import Int8Linear


@needs_x86
@settings(max_examples=20)
@given(st.integers(0, 99), st.sampled_from([0, 1e-6, 1, 1e4]))
def test_int8_linear_row_is_accurate_and_independent_of_other_rows(seed, scale):
    torch.manual_seed(seed)
    weight = torch.randn(24, 40)
    bias = torch.randn(24)
    rows = torch.randn(3, 40)
    linear = Int8Linear(weight, bias)
    single_output = linear(rows[:1])
    rows[1:] *= scale
    assert linear(rows)[:1].equal(single_output)
    assert linear(rows).isfinite().all()
    torch.testing.assert_close(single_output, F.linear(rows[:1], weight, bias), atol=0.5, rtol=0)
