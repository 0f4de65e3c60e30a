"""The file names of an exported directory, and the manifest that describes its graphs."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from vqaflow.extract.errors import get_first_line
from vqaflow.extract.image.preprocessing import ImagePreprocessing
from vqaflow.extract.text.chunking import TextPreprocessing
from vqaflow.pipeline.errors import PipelineError

FORMAT_VERSION = 1
MANIFEST_FILE = "export.json"
MODEL_FILE = "model.h5"  # without weights
ANSWERS_FILE = "answers.json"
TOKENIZER_FILE = "tokenizer.json"
TOKENIZER_INDEX_FILE = "tokenizer_index.h5"  # optional; it loads faster than `TOKENIZER_FILE`
IMAGE_ENCODER_FILE = "image_encoder.onnx"
TEXT_ENCODER_FILE = "text_encoder.onnx"
NETWORK_FILE = "network.onnx"
INT8_PROBE_FILE = "int8_probe.onnx"


class Manifest(BaseModel, frozen=True):
    """What a caller must know to build the graphs' inputs and to read their outputs."""

    format_version: int = FORMAT_VERSION
    precision: Literal["int8", "fp32"]  # of the SigLIP towers; everything else is fp32
    can_saturate: bool  # whether it has 8-bit weights, which overflow on x86 CPUs without VNNI
    image: ImagePreprocessing
    text: TextPreprocessing | None  # None if the network takes token ids
    max_tokens: int
    max_regions: int
    grids: bool  # whether the network takes a 2x2 grid of features per region
    attention: list[str]  # the names of the network's outputs `attention_0`, `attention_1`, ...
    min_class_confidence: float

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the manifest of an exported directory.

        Raises:
            PipelineError: It is missing or corrupt, or has a newer format version.
        """
        path = directory / MANIFEST_FILE
        if not path.is_file():
            advice = "Pass a model.h5, or a directory that `vqaflow export` wrote."
            if (directory / MODEL_FILE).is_file():
                advice = f"If it is a run's directory, pass {directory / MODEL_FILE}."
            raise PipelineError(f"The directory {directory} has no {MANIFEST_FILE}. {advice}")
        try:
            values = json.loads(path.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise PipelineError(
                    f"{path} has format version {values['format_version']}, and this vqaflow "
                    f"reads up to {FORMAT_VERSION}. Upgrade vqaflow."
                )
            return cls.model_validate(values)
        except (KeyError, TypeError, ValueError) as error:
            raise make_corrupt_export_error(path, error) from error


def make_corrupt_export_error(path: Path, cause: object) -> PipelineError:
    """Return the error for a missing or corrupt file of an exported directory."""
    return PipelineError(
        f"{path} cannot be loaded ({get_first_line(cause)}). Copy the whole exported directory "
        "again, or repeat `vqaflow export`."
    )
