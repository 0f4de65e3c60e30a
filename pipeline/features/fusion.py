"""The self-check that decides whether an image encoder uses fused convolutions."""

from functools import partial

import torch

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.pipeline.console import log
from vqaflow.pipeline.runtime.devices import use_device
from vqaflow.pipeline.runtime.self_check import CheckResult, run_check
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS

OUT_OF_MEMORY_ADVICE = "lower --image-size"


def can_fuse(settings: EncoderSettings, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the encoder has fused convolutions for `device` and `dtype`."""
    return IMAGE_ENCODERS.load(settings.detector).can_fuse(device, dtype)


def should_fuse(settings: EncoderSettings, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether fused convolutions match the unfused results and are faster."""
    if not can_fuse(settings, device, dtype):
        return False
    result = check_fusion(settings, device, dtype, remember=True)
    if result.error:
        log.warning("Using unfused convolutions: fusion failed its self-check: %s", result.error)
        return False
    is_faster = result.value > 1
    mode = "fused" if is_faster else "unfused"
    log.info("Using %s convolutions: the speedup from fusion is %.2fx", mode, result.value)
    return is_faster


def check_fusion(
    settings: EncoderSettings, device: torch.device, dtype: torch.dtype, *, remember: bool
) -> CheckResult:
    """Compare fused and unfused convolutions, caching a pass if `remember` is true.

    If the check passes, the result's `value` is the unfused time divided by the fused time.
    """
    check = partial(_measure_speedup, settings, device, dtype)
    key = settings.model_dump(mode="json", exclude={"detector_weights", "regions", "min_regions"})
    key |= {"code": IMAGE_ENCODERS.hash_code(settings.detector), "dtype": str(dtype)}
    return run_check("fused convolutions", check, device, key if remember else None)


def _measure_speedup(settings: EncoderSettings, device: torch.device, dtype: torch.dtype) -> float:
    with use_device(device, dtype, OUT_OF_MEMORY_ADVICE):
        encoder_class = IMAGE_ENCODERS.load(settings.detector)
        return encoder_class.measure_fusion_speedup(settings, device, dtype)
