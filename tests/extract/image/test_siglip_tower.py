import torch

from tests.support.tiny_hub import SIZES
from vqaflow.extract.config.siglip import SiglipTowerConfig
from vqaflow.extract.image.siglip_tower import SiglipImageTower, load_image_tower
from vqaflow.extract.image.windows import compute_coverage, make_window_pyramid


def make_inputs(image_size=56, batch_size=2):
    torch.manual_seed(0)
    coverage = compute_coverage(make_window_pyramid(5), image_size // 8, image_size // 8)
    return torch.randn(batch_size, 3, image_size, image_size), coverage[:, 0]


def test_image_tower_builds_from_config_and_trains_every_parameter():
    config = SiglipTowerConfig(**SIZES, num_attention_heads=4, image_size=56, patch_size=8)
    tower = SiglipImageTower(config, image_size=32)
    embeddings, _ = tower(*make_inputs(32))
    assert embeddings.shape == (2, 5, 32)
    embeddings.square().sum().backward()
    for name, parameter in tower.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any() or name.endswith("key.bias"), name  # softmax cancels that bias


def test_image_tower_matches_reference_output_and_gradient(siglip):
    pixels, coverage = make_inputs()
    pixels.requires_grad_()
    embeddings, _ = load_image_tower(siglip.directory)(pixels, coverage)
    actual = embeddings[:, 0]
    expected = siglip.reference.vision_model(pixels).pooler_output
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(output.sum(), pixels) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_image_tower_exports_with_dynamic_batch_size(siglip):
    tower = load_image_tower(siglip.directory)
    dynamic_shapes = {0: torch.export.Dim.DYNAMIC}, None, None
    program = torch.export.export(tower, (*make_inputs(), 1), dynamic_shapes=dynamic_shapes)
    inputs = *make_inputs(batch_size=3), 1
    torch.testing.assert_close(program.module()(*inputs), tower(*inputs))
