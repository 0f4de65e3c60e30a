"""Chooses the implementation for a VLM's name."""

import torch

from vqaflow.extract.config.vlm import check_vlm, is_blip
from vqaflow.extract.vlm.base import VisionLanguageModel
from vqaflow.extract.vlm.blip import Blip


def create_vlm(name: str, device: torch.device, dtype: torch.dtype) -> VisionLanguageModel:
    """Load a hub model or a directory. Only a BLIP-VQA accepts the dtype `torch.int8`.

    Raises:
        CheckpointError: The model cannot be loaded, or is not a supported VLM.
    """
    check_vlm(name)
    if is_blip(name):
        return Blip(name, device, dtype)
    from vqaflow.extract.vlm.chat import ChatVlm  # imports transformers

    return ChatVlm(name, device, dtype)
