"""The settings, vocabularies and provenance that a model file stores beside its weights."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import h5py

from vqaflow.extract.errors import get_first_line
from vqaflow.extract.weights_hash import is_same_weights
from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.provenance import IMPORTED
from vqaflow.pipeline.inference.model_file.components import (
    ComponentOverrides,
    select_component_settings,
)
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, read_fields, write_fields
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS, NETWORKS, QUESTION_ENCODERS

TRAINING_IMAGES_KEY = "training_images"
ZERO_SHOT_KEY = "zero_shot"  # the group that only a zero-shot model has


@dataclass(frozen=True)
class ModelMetadata:
    """Everything that describes a trained model, apart from its weights and its uncertainty."""

    network: dict[str, Any]  # the settings of the network and of its question encoder
    sizes: DataSizes
    detector: dict[str, Any]  # the image encoder's settings, `weights_id` and `dtype`
    tokenizer: str  # JSON of a `tokenizers.Tokenizer`
    words: list[str]  # by token id
    answers: list[str]  # by class index
    prior: dict[str, str] = field(default_factory=dict)  # the best answer by question type
    code: dict[str, str] = field(default_factory=dict)  # the components' code hashes, by setting
    text_model: dict[str, str] = field(default_factory=dict)  # `name` and `weights_id`, if frozen
    precision: str = "auto"  # --precision at training time
    examples: list[str] = field(default_factory=list)  # the most frequent training questions
    training_images: Collection[int] = ()  # content hashes; see `record_training_images`
    repeated_questions: list[str] = field(default_factory=list)  # which fine-tuning replays
    untrained_answers: list[str] = field(default_factory=list)  # classes without a training row
    vlm: dict[str, str] = field(default_factory=dict)  # `name` and `weights_id`; see `record_blend`

    def write(self, file: h5py.File) -> None:
        """Write the metadata's datasets into a new model file."""
        fields = {
            "model_settings": json.dumps(self.network),
            "data_sizes": self.sizes.model_dump_json(),
            "detector": json.dumps(self.detector),
            "tokenizer": self.tokenizer,
            "words": self.words,
            "answers": self.answers,
            "prior": json.dumps(self.prior),
            "code": json.dumps(self.code),
            "text_model": json.dumps(self.text_model),
            "examples": json.dumps(self.examples),
            "repeated_questions": json.dumps(self.repeated_questions),
            "untrained_answers": json.dumps(self.untrained_answers),
        }
        write_fields(file, fields)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the metadata of the model file at `path`, without reading its weights.

        Raises:
            PipelineError: The file is missing, corrupt, or has a newer format version.
        """
        if not path.is_file():
            raise PipelineError(
                f"The model file {path} does not exist. "
                "A run writes its model.h5 to runs/latest/ in the work directory."
            )
        header = read_header(path) or {}
        try:
            with open_hdf5(path) as file:
                if ZERO_SHOT_KEY in file:
                    raise PipelineError(
                        f"{path} is a zero-shot model, which has no network to fine-tune, export "
                        "or push. Pass it to ask, predict, serve or --use-model."
                    )
                fields = read_fields(file)
            examples = fields.get("examples", "[]")
            metadata = cls(
                network=json.loads(fields["model_settings"]),
                sizes=DataSizes.model_validate_json(fields["data_sizes"]),
                detector=json.loads(fields["detector"]),
                tokenizer=fields["tokenizer"],
                words=fields["words"],
                answers=fields["answers"],
                prior=json.loads(fields.get("prior", "{}")),
                code=json.loads(fields.get("code", "{}")),
                text_model=json.loads(fields.get("text_model", "{}")),
                examples=json.loads(examples),
                repeated_questions=json.loads(fields.get("repeated_questions", examples)),
                untrained_answers=json.loads(fields.get("untrained_answers", "[]")),
                vlm=json.loads(fields.get("vlm", "{}")),
                precision=json.loads(header.get("settings", "{}")).get("precision", "auto"),
                training_images=fields.get(TRAINING_IMAGES_KEY, ()),
            )
            component_names = [
                metadata.network["model"],
                metadata.network["question_encoder"],
                metadata.detector["detector"],
                metadata.detector["weights_id"],
            ]
        except (*HDF5_READ_ERRORS, TypeError) as error:
            raise make_invalid_model_error(path, error) from error
        if not all(isinstance(name, str) for name in component_names):
            raise make_invalid_model_error(path, "a component name is not a string")
        sizes = metadata.sizes
        if len(metadata.words) != sizes.tokens or len(metadata.answers) != sizes.answers:
            raise make_invalid_model_error(path, "its vocabulary sizes do not match its weights")
        return metadata

    @property
    def has_imported_features(self) -> bool:
        """Whether the model was trained on another tool's features, from an unknown detector."""
        return self.detector["detector"] == IMPORTED

    def get_network_values(self, overrides: ComponentOverrides) -> dict[str, Any]:
        """Return the setting values that rebuild the network and its question encoder."""
        # A setting that the file lacks was added after the model was trained, so it takes the
        # field's default and not a preset's value.
        values = {
            name: info.default
            for name, info in ModelSettings.model_fields.items()
            if not (info.is_required() or info.exclude)
        }
        for registry in (NETWORKS, QUESTION_ENCODERS):
            code_hash = self.code.get(registry.setting)
            values |= select_component_settings(registry, self.network, code_hash, overrides)
        return values

    def get_encoder_values(self, overrides: ComponentOverrides) -> dict[str, Any]:
        """Return the setting values that rebuild the image encoder."""
        code_hash = self.detector.get("code")
        return select_component_settings(IMAGE_ENCODERS, self.detector, code_hash, overrides)

    def check_detector(self, weights_id: str, source: str) -> None:
        """Raise `PipelineError` if `weights_id` differs from the stored image encoder's hash.

        Features from other weights would silently give wrong answers. `source` is the plural
        subject of the error message, such as "The features in FILE".
        """
        if not is_same_weights(weights_id, self.detector["weights_id"]):
            raise PipelineError(
                f"{source} come from other detector weights than the model was trained with. Pass "
                "the originals with --detector-weights, or retrain with FullPipeline --force."
            )

    def check_text_model(self, weights_id: str) -> None:
        """Raise `PipelineError` if `weights_id` differs from the stored text encoder's hash."""
        if not is_same_weights(weights_id, self.text_model.get("weights_id")):
            raise PipelineError(
                "The text model has other weights than the model was trained with. Pass the "
                "original weights with --text-model, or retrain with FullPipeline --force."
            )

    def check_vlm(self, weights_id: str) -> None:
        """Raise `PipelineError` if `weights_id` differs from the stored VLM's hash."""
        if not is_same_weights(weights_id, self.vlm.get("weights_id")):
            raise PipelineError(
                "The VLM has other weights than the model was trained with. Pass the original "
                "weights with --vlm, or retrain with FullPipeline --force."
            )

    def check_feature_width(self, width: int, source: str) -> None:
        """Raise `PipelineError` if `width` differs from the training features' channel count.

        This is the only check that is possible for imported features. `source` is as in
        `check_detector`.
        """
        if width != self.sizes.feature_width:
            raise PipelineError(
                f"{source} have {width} channels, and the model was trained on "
                f"{self.sizes.feature_width}. Use features from the detector it was trained with."
            )


def make_invalid_model_error(path: Path, cause: object) -> PipelineError:
    """Return the error for a file that is corrupt or is not a model, quoting `cause`."""
    return PipelineError(
        f"{path} is not a valid vqaflow model ({get_first_line(cause)}). "
        "Copy it again from its run directory."
    )
