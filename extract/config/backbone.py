"""Settings of the `backbone` image encoder."""

from vqaflow.extract.config.base import HubEncoderSettings


class BackboneSettings(HubEncoderSettings, frozen=True):
    """Any image model: a hub name, such as timm/resnet50.a1_in1k, or a directory."""

    version = 1
    has_grids = True
    presets = {
        "detector_weights": "facebook/dinov2-small",
        "regions": 14,
        "small": {"regions": 14, "standardise": True, "input_dropout": 0.3},
    }

    @property
    def feature_width(self) -> int:  # type: ignore[override]
        """The channel count, measured by running the model: configs have no common key for it."""
        from vqaflow.extract.feature_maps import measure_channel_count

        return measure_channel_count(self.detector_weights, self.image_size)
