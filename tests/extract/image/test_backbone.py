import pytest
import torch

from tests.support.encoding import SAMPLE_IMAGES, encode_sample_images
from tests.support.tiny_hub import write_bert, write_image_model
from vqaflow.extract.errors import CheckpointError


@pytest.mark.parametrize("architecture", ["dinov2", "resnet"])
def test_backbone_first_region_is_mean_of_feature_map(architecture, tmp_path):
    reference = write_image_model(architecture, tmp_path)
    encoder, pixels, batch = encode_sample_images(tmp_path, detector="backbone", image_size=64)
    output = reference(pixels).last_hidden_state
    means = output[:, 1:].mean(1) if architecture == "dinov2" else output.mean((2, 3))
    assert encoder.settings.feature_width == 32
    torch.testing.assert_close(batch[1].features[0], means[1], atol=1e-4, rtol=0)
    blue = SAMPLE_IMAGES[0].getpixel((0, 0))[2] / 255
    assert pixels[0, 2, 0, 0] == pytest.approx((blue - 0.6) / 0.4)


def test_backbone_rejects_text_model(tmp_path):
    write_bert(tmp_path)
    with pytest.raises(CheckpointError, match="no feature map"):
        encode_sample_images(tmp_path, detector="backbone")
