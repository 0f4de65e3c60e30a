import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.encoding import CPU, encode_sample_images, needs_x86
from tests.support.hardware import needs_gpu
from vqaflow.extract.image.siglip_tower import load_image_tower
from vqaflow.extract.optimized.conversion import convert_to_int8, convert_tower
from vqaflow.extract.optimized.packed_linear import Int8Linear
from vqaflow.extract.text.encoders import load_text_model
from vqaflow.extract.text.siglip_tower import load_text_tower


def compute_embeddings(directory, dtype, device):
    """Return the rows of one image's grids and of one text's encoding."""
    _, _, batch = encode_sample_images(directory, dtype, device)
    [text_rows] = load_text_model(directory, device, dtype).read(["is it red?"], 64)
    return batch[0].grids.cpu().flatten(0, 2), text_rows.float()


@pytest.mark.parametrize(
    ("dtype", "device"),
    [
        (torch.bfloat16, "cpu"),
        (torch.float16, "cpu"),  # not packed, as on a GPU
        pytest.param(torch.int8, "cpu", marks=needs_x86),
        pytest.param(torch.float16, "cuda", marks=needs_gpu),
    ],
    ids=str,
)
def test_convert_tower_in_low_precision_stays_close_to_fp32(siglip, dtype, device):
    expected = compute_embeddings(siglip.directory, torch.float32, CPU)
    actual = compute_embeddings(siglip.directory, dtype, torch.device(device))
    for expected_rows, actual_rows in zip(expected, actual, strict=True):
        assert F.cosine_similarity(expected_rows, actual_rows).min() > 0.995


def test_convert_tower_does_not_copy_token_embedding(siglip):
    tower = load_text_tower(siglip.directory)
    address = tower.token_embedding.weight.data_ptr()
    convert_tower(tower, CPU, torch.bfloat16)
    assert tower.token_embedding.weight.data_ptr() == address


def test_convert_tower_moves_every_image_tower_tensor_to_device(siglip):
    tower = load_image_tower(siglip.directory)
    convert_tower(tower, torch.device("meta"), torch.float16)
    assert all(tensor.is_meta for tensor in (*tower.parameters(), *tower.buffers()))


@needs_x86
def test_convert_to_int8_replaces_nested_linear_layers_except_excluded():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(16, 16), nn.Sequential(nn.Linear(16, 8, bias=False)))
    rows = torch.randn(4, 16)
    expected = network(rows)
    convert_to_int8(network, exclude=(nn.Sequential,))
    assert (type(network[0]), type(network[1][0])) == (Int8Linear, nn.Linear)
    convert_to_int8(network)
    assert isinstance(network[1][0], Int8Linear)
    torch.testing.assert_close(network(rows), expected, atol=0.05, rtol=0)
