import torch

from tests.support.tiny_hub import MAX_POSITIONS, SIZES, VOCABULARY
from vqaflow.extract.config.siglip import SiglipTowerConfig
from vqaflow.extract.text.siglip_tower import SiglipTextTower, load_text_tower


def make_token_ids(batch_size=2):
    torch.manual_seed(0)
    return torch.randint(len(VOCABULARY), (batch_size, MAX_POSITIONS))


def test_text_tower_builds_from_config_and_trains_every_parameter():
    config = SiglipTowerConfig(
        **SIZES,
        num_attention_heads=4,
        vocab_size=len(VOCABULARY),
        max_position_embeddings=MAX_POSITIONS,
    )
    tower = SiglipTextTower(config)
    token_outputs, embeddings = tower(make_token_ids(), length=5)
    assert token_outputs.shape == (2, 5, 32)
    embeddings.square().sum().backward()
    for name, parameter in tower.named_parameters():
        assert parameter.grad.isfinite().all(), name
        assert parameter.grad.any() or name.endswith("key.bias"), name  # softmax cancels that bias


def test_text_tower_matches_reference_and_is_trainable_after_loading(siglip):
    tower = load_text_tower(siglip.directory)
    _, embeddings = tower(make_token_ids())
    expected = siglip.reference.text_model(make_token_ids()).pooler_output
    torch.testing.assert_close(embeddings, expected, atol=1e-4, rtol=0)
    embeddings.sum().backward()
    assert all(parameter.grad is not None for parameter in tower.parameters())


def test_text_tower_exports_with_dynamic_batch_size(siglip):
    tower = load_text_tower(siglip.directory)
    dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(tower, (make_token_ids(),), dynamic_shapes=dynamic_shapes)
    token_ids = make_token_ids(batch_size=3)
    torch.testing.assert_close(program.module()(token_ids), tower(token_ids))
