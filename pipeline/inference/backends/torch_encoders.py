"""Loads and runs the pretrained encoders that a model file names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from PIL.Image import Image

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.image.base import ImageEncoder, Prepared
from vqaflow.extract.text.encoders import TextModel
from vqaflow.models.config.base import ModelSettings
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.encoders import fetch_weights, load_encoder
from vqaflow.pipeline.features.text_embeddings import open_text_model
from vqaflow.pipeline.features.worker import make_feature_row
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.backends.base import EncodedQuestion
from vqaflow.pipeline.inference.backends.torch_network import OUT_OF_MEMORY_ADVICE
from vqaflow.pipeline.inference.model_file import ComponentOverrides, ModelMetadata
from vqaflow.pipeline.io.files import get_user_cache_directory
from vqaflow.pipeline.io.iteration import iter_chunks
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.runtime.devices import choose_extraction_dtype, use_device
from vqaflow.pipeline.settings.validation import restore_detector


class ModelEncoders:
    """A model's image encoder and frozen text model, each loaded and verified on first use."""

    def __init__(
        self,
        metadata: ModelMetadata,
        network_settings: ModelSettings,
        device: torch.device,
        overrides: ComponentOverrides,
    ) -> None:
        self.metadata = metadata
        self.network_settings = network_settings
        self.device = device
        self.overrides = overrides

    @cached_property
    def image_settings(self) -> EncoderSettings:
        """The settings of the image encoder that extracted the training features."""
        weights = self.overrides.get("detector_weights")
        if not self.metadata.has_imported_features:
            values = self.metadata.get_encoder_values(self.overrides)
        elif weights:
            values = {"detector": "bottom-up", "regions": self.metadata.detector["regions"]}
        else:
            raise PipelineError(
                "This model was trained on another tool's features, so its detector is unknown. "
                "Pass the bottom-up weights that extracted them with --detector-weights."
            )
        if weights:
            values["detector_weights"] = str(weights)
        return restore_detector(values)

    @cached_property
    def image_encoder(self) -> ImageEncoder:
        """The encoder, in the training features' dtype if that is the device's default, or fp32."""
        settings = self.image_settings
        dtype = choose_extraction_dtype("auto", self.device, supports_int8=settings.supports_int8)
        if self.metadata.detector.get("dtype") != str(dtype):
            dtype = torch.float32
        with use_device(self.device, dtype, OUT_OF_MEMORY_ADVICE):
            weights = fetch_weights(settings, get_user_cache_directory())
            encoder = load_encoder(settings, weights, self.device, dtype)
        source = f"The regions of {redact_url(settings.detector_weights or settings.detector)}"
        if not self.metadata.has_imported_features:
            self.metadata.check_detector(encoder.weights_id, source)
        self.metadata.check_feature_width(settings.feature_width, source)
        return encoder

    @cached_property
    def text_model(self) -> TextModel | None:
        """The frozen model that encodes the questions, or None if the network takes token ids."""
        frozen_model = self.network_settings.questions.frozen_model
        if frozen_model is None:
            return None
        location = self.overrides.get("text_model")
        if not location and not frozen_model:  # an empty name selects the detector's text tower
            location = self.overrides.get("detector_weights")
        name = os.path.expanduser(location or self.metadata.text_model["name"])
        is_auto = self.metadata.precision == "auto"
        model = open_text_model(name, str(self.device), "auto" if is_auto else "fp32")
        self.metadata.check_text_model(model.weights_id)
        return model

    def encode_images(self, images: Sequence[Image]) -> Iterator[FeatureRow]:
        """Yield the region features of each RGB image, in order. Their sizes may differ."""
        for chunk in iter_chunks(images, self.image_encoder.batch_size):
            yield from self._encode_chunk(chunk)

    def embed_questions(self, questions: Sequence[str]) -> list[EncodedQuestion]:
        """Return the text model's [T, C] hidden states for each of `questions`."""
        model = self.text_model
        assert model
        max_tokens = self.metadata.sizes.positions
        with use_device(self.device, model.dtype, OUT_OF_MEMORY_ADVICE):
            hidden_states = model.read(questions, max_tokens)
        return [
            EncodedQuestion(values.numpy(), model.find_truncated_suffix(question, max_tokens))
            for question, values in zip(questions, hidden_states, strict=True)
        ]

    def _encode_chunk(self, images: Sequence[Image]) -> list[FeatureRow]:
        """Return the features of `images`, with one batch for each canvas size."""
        encoder = self.image_encoder
        needs_grids = self.network_settings.needs_grids
        batches: dict[tuple[int, int], dict[int, Prepared]] = defaultdict(dict)
        rows = {}
        with use_device(self.device, encoder.dtype, OUT_OF_MEMORY_ADVICE):
            for index, image in enumerate(map(encoder.prepare, images)):
                batches[encoder.get_canvas_size(image)][index] = image
            for batch in batches.values():
                outputs = encoder.encode_batch(list(batch.values()))
                for (index, image), regions in zip(batch.items(), outputs, strict=True):
                    rows[index] = make_feature_row(encoder.settings, image, regions, needs_grids)
        return [rows[index] for index in range(len(images))]
