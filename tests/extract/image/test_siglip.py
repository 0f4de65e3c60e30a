import pytest
import torch

from tests.support.encoding import encode_sample_images
from tests.support.tiny_hub import write_bert
from vqaflow.extract.errors import CheckpointError


@pytest.mark.parametrize("image_size", [56, 112])
def test_siglip_window_equals_reference_head_on_its_patches(siglip, image_size):
    encoder, pixels, batch = encode_sample_images(siglip.directory, image_size=image_size)
    reference = siglip.reference.vision_model
    output = reference(pixels, interpolate_pos_encoding=True)
    features = torch.stack([regions.features for regions in batch])
    assert features.shape == (2, 14, encoder.settings.feature_width)
    torch.testing.assert_close(features[:, 0, :32], output.pooler_output, atol=1e-4, rtol=0)

    patches = output.last_hidden_state.unflatten(1, (image_size // 8, -1))
    window_side = image_size // 14
    top_right = patches[:, :window_side, -window_side:].flatten(1, 2)
    torch.testing.assert_close(features[:, 2, :32], reference.head(top_right), atol=1e-4, rtol=0)
    assert batch[1].boxes[2].tolist() == pytest.approx([90 * 3 / 7, 0, 90, 200 * 4 / 7], abs=1e-3)


def test_siglip_rejects_other_architecture(tmp_path):
    write_bert(tmp_path)
    with pytest.raises(CheckpointError, match="--detector backbone"):
        encode_sample_images(tmp_path)
