"""The optimizer and the learning-rate schedule."""

import math
from typing import Any

import torch
from torch import Tensor

from vqaflow.models.base import VqaModel
from vqaflow.models.questions.base import PretrainedQuestions
from vqaflow.pipeline.settings.schema import TrainingSettings


def group_parameters(model: VqaModel) -> dict[float, list[Tensor]]:
    """Group the trainable parameters by learning-rate scale, and freeze those whose scale is 0.

    The scale is `pretrained_rate` for a pretrained question encoder, and 1 for everything else.
    """
    encoder = model.question_encoder
    pretrained_parameters = set()
    if isinstance(encoder, PretrainedQuestions):
        pretrained_parameters = set(encoder.pretrained.parameters())
    pretrained_scale = model.settings.questions.pretrained_rate
    groups: dict[float, list[Tensor]] = {}
    for parameter in model.parameters():
        scale = pretrained_scale if parameter in pretrained_parameters else 1.0
        if scale <= 0:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            groups.setdefault(scale, []).append(parameter)
    return groups


def make_optimizer(
    model: VqaModel, settings: TrainingSettings, capturable: bool
) -> torch.optim.Optimizer:
    """Return AdamW or Adamax with a learning rate of 0, which `set_learning_rate` replaces.

    A `capturable` optimizer keeps its learning rate and step count on the device, as a CUDA graph
    requires.
    """
    groups = [
        {
            "params": parameters,
            "lr": parameters[0].new_zeros(()) if capturable else 0.0,
            "lr_scale": scale,
            "weight_decay": weight_decay,
        }
        for scale, scale_parameters in group_parameters(model).items()
        for weight_decay, parameters in _group_by_decay(scale_parameters, settings).items()
    ]
    options: Any = {"betas": (0.9, settings.beta2), "eps": settings.epsilon}
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(groups, capturable=capturable, **options)
    return torch.optim.AdamW(groups, capturable=capturable, fused=True, **options)


def _group_by_decay(
    parameters: list[Tensor], settings: TrainingSettings
) -> dict[float, list[Tensor]]:
    """Group `parameters` by their weight decay, which is 0 for biases and normalization gains."""
    groups: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        weight_decay = settings.weight_decay if parameter.ndim > 1 else 0
        groups.setdefault(weight_decay, []).append(parameter)
    return groups


def set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    """Set each parameter group's rate to `learning_rate` times the group's scale."""
    for group in optimizer.param_groups:
        if group["capturable"]:
            group["lr"].fill_(learning_rate * group["lr_scale"])
        else:
            group["lr"] = learning_rate * group["lr_scale"]


def compute_learning_rate(
    settings: TrainingSettings, step: int, epoch: int, total_steps: int
) -> float:
    """Return the rate, with linear warm-up and the schedule, at a zero-based `step` and `epoch`."""
    warmup_factor = min(1, (step + 1) / max(1, settings.warmup_steps))
    if settings.rate_schedule == "cosine":
        schedule_factor = (1 + math.cos(math.pi * step / total_steps)) / 2
    else:
        schedule_factor = settings.rate_schedule[min(epoch, len(settings.rate_schedule) - 1)]
    return settings.learning_rate * warmup_factor * schedule_factor
