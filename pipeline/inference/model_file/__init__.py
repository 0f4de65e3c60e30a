"""Reads and writes model.h5. No other package knows its keys, and this one imports no torch."""

from vqaflow.pipeline.inference.model_file.components import ComponentOverrides
from vqaflow.pipeline.inference.model_file.metadata import (
    ModelMetadata,
    make_invalid_model_error,
)
from vqaflow.pipeline.inference.model_file.storage import (
    StoredModel,
    load_attributes,
    load_curves,
    load_model,
    read_training_images,
    record_training_images,
    save_model,
)

__all__ = [
    "ComponentOverrides",
    "ModelMetadata",
    "StoredModel",
    "load_attributes",
    "load_curves",
    "load_model",
    "make_invalid_model_error",
    "read_training_images",
    "record_training_images",
    "save_model",
]
