"""The architecture and the files of a vision-language model. Imports no torch."""

import hashlib
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from vqaflow.extract.config.siglip import SiglipTowerConfig
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hub import (
    WEIGHTS_FILENAME,
    fetch_hub_file,
    find_hub_config,
    load_hub_config,
    load_hub_object,
)
from vqaflow.extract.weights_hash import hash_weights_file

T = TypeVar("T")
# Increment when a VLM's outputs change, to invalidate the cached ones.
VLM_OUTPUTS_VERSION = 1
BLIP_ARCHITECTURE = "BlipForQuestionAnswering"
SUPPORTED_MODELS_HINT = (
    "--vlm takes a BLIP-VQA, such as Salesforce/blip-vqa-base, or a chat model that transformers "
    "loads as AutoModelForImageTextToText, such as HuggingFaceTB/SmolVLM-256M-Instruct."
)


@dataclass(frozen=True)
class BlipTextConfig:
    """The sizes of BLIP's question encoder and answer decoder, named as in config.json."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 8
    layer_norm_eps: float = 1e-12
    vocab_size: int = 30_524
    max_position_embeddings: int = 512
    bos_token_id: int = 30_522
    sep_token_id: int = 102


@dataclass(frozen=True)
class BlipConfig:
    """The sizes of a BLIP-VQA, and the statistics that normalize its pixels."""

    vision: SiglipTowerConfig
    text: BlipTextConfig
    image_mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    image_std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)


def is_blip(name: str) -> bool:
    """Return whether a hub model or a directory is a BLIP-VQA."""
    return BLIP_ARCHITECTURE in (load_hub_config(name).get("architectures") or ())


def load_blip_config(name: str) -> BlipConfig:
    """Read the configuration of a BLIP-VQA from the hub or from a directory."""
    config = load_hub_config(name)
    vision_values = {"image_size": 384, "layer_norm_eps": 1e-5} | config.get("vision_config", {})
    preprocessor = find_hub_config(name, "preprocessor_config.json")
    statistics = {
        key: tuple(preprocessor[key]) for key in ("image_mean", "image_std") if key in preprocessor
    }
    return BlipConfig(
        _make_config(SiglipTowerConfig, vision_values),
        _make_config(BlipTextConfig, config.get("text_config", {})),
        **statistics,
    )


def check_vlm(name: str) -> None:
    """Raise `CheckpointError` unless `name` is a supported VLM. Downloads no weights."""
    if is_blip(name):
        return
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    config = load_hub_config(name)
    model_type = config.get("model_type")
    if model_type not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        cause = f"its model_type is {model_type!r}"
        if "auto_map" in config:
            cause += ", which needs the repository's own code, and vqaflow never runs that"
    elif not getattr(load_vlm_processor(name), "chat_template", None):
        cause = "it has no chat template with which to ask a question"
    else:
        return
    raise CheckpointError(f"{name} is not a supported VLM: {cause}. {SUPPORTED_MODELS_HINT}")


def load_vlm_processor(name: str) -> Any:
    """Load the transformers processor of a chat model, which then does not tile images."""
    from transformers import AutoProcessor

    return load_hub_object(AutoProcessor, name, do_image_splitting=False)


def read_output_widths(name: str) -> tuple[int, int]:
    """Return the widths of the `hidden_states` and of the `image_embeddings` of `VlmOutputs`."""
    if is_blip(name):
        config = load_blip_config(name)
        return 2 * config.text.hidden_size, config.vision.hidden_size
    from transformers import AutoConfig

    width = load_hub_object(AutoConfig, name).get_text_config().hidden_size
    return width, width


def list_weights_files(name: str) -> list[str]:
    """Return the names of a VLM's safetensors files."""
    index = {} if is_blip(name) else find_hub_config(name, f"{WEIGHTS_FILENAME}.index.json")
    return sorted(set(index.get("weight_map", {}).values())) or [WEIGHTS_FILENAME]


def hash_vlm_weights(name: str) -> str:
    """Return a VLM's `weights_id`: a SHA-256 of its weights and of its config.json."""
    paths = [fetch_hub_file(name, file) for file in [*list_weights_files(name), "config.json"]]
    return hashlib.sha256("".join(map(hash_weights_file, paths)).encode()).hexdigest()


def _make_config(config_class: type[T], values: dict[str, Any]) -> T:
    names = {field.name for field in fields(config_class)}  # type: ignore[arg-type]
    return config_class(**{key: value for key, value in values.items() if key in names})
