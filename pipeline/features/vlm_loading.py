"""Loads a VLM on the device and in the dtype that --device and --precision select."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.extract.config.vlm import VLM_OUTPUTS_VERSION, check_vlm, hash_vlm_weights, is_blip
from vqaflow.extract.vlm.tokenization import load_vlm_tokenizer
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.settings.schema import Precision

if TYPE_CHECKING:
    import torch

    from vqaflow.extract.vlm.base import VisionLanguageModel

OUT_OF_MEMORY_ADVICE = "choose a smaller --vlm"
CONFIG_SUFFIXES = (".json", ".jinja")


@dataclass(frozen=True)
class LazyVlm:
    """A VLM that is downloaded and loaded only when one of its properties needs that."""

    name: str  # a hub name or a directory
    device_name: str = "auto"
    precision: Precision = "auto"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.device_name, self.precision)  # without the model

    @cached_property
    def device(self) -> "torch.device":
        from vqaflow.pipeline.runtime.devices import choose_device

        return choose_device(self.device_name)

    @cached_property
    def dtype(self) -> "torch.dtype":
        """BLIP-VQA's extraction dtype. Others avoid fp16 by default, in which some overflow."""
        from vqaflow.pipeline.runtime.devices import choose_extraction_dtype, choose_training_dtype

        if is_blip(self.name):
            return choose_extraction_dtype(self.precision, self.device, supports_int8=True)
        return choose_training_dtype(self.precision, self.device)

    @cached_property
    def weights_id(self) -> str:
        """The value of `model.weights_id`, for which the weights are downloaded but not loaded."""
        check_vlm(self.name)
        return hash_vlm_weights(self.name)

    @property
    def provenance(self) -> dict[str, Any]:
        """Everything apart from the image and the question that determines an output."""
        provenance = {
            "weights_id": self.weights_id,
            "dtype": str(self.dtype),
            "version": VLM_OUTPUTS_VERSION,
        }
        if Path(self.name).is_dir():  # its tokenizer or its chat template may have been edited
            paths = [
                path for path in sorted(Path(self.name).iterdir()) if path.suffix in CONFIG_SUFFIXES
            ]
            provenance["configuration"] = ContentHasher(None).hash_files(paths)
        return provenance

    @cached_property
    def model(self) -> "VisionLanguageModel":
        from vqaflow.extract.vlm.loading import create_vlm
        from vqaflow.pipeline.runtime.devices import use_device

        with use_device(self.device, self.dtype, OUT_OF_MEMORY_ADVICE):
            return create_vlm(self.name, self.device, self.dtype)


def load_vlm(
    name: str, device: str = "auto", precision: Precision = "auto"
) -> "VisionLanguageModel":
    """Load the VLM with this hub name or directory.

    Raises:
        CheckpointError: The model cannot be loaded, or is not a supported VLM.
    """
    return LazyVlm(name, device, precision).model


def load_answer_tokenizer(name: str) -> Callable[[Sequence[str]], list[list[int]]]:
    """Return the `tokenize_answers` of a VLM, without downloading or loading its weights."""
    return load_vlm_tokenizer(name).tokenize_answers
