"""Settings of the `detr` image encoder."""

from vqaflow.extract.config.base import HubEncoderSettings


class DetrSettings(HubEncoderSettings, frozen=True):
    """A DETR with a ResNet backbone: a hub name or a directory."""

    version = 1
    has_grids = True
    presets = {
        "detector_weights": "facebook/detr-resnet-50",
        "image_size": 480,
        "small": {"image_size": 224},
    }
