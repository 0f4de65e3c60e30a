"""Selects the fastest `StepMode` that works on a device, and the fallback for one that fails."""

import math
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch

from vqaflow.pipeline.console import log
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.runtime.devices import has_bf16
from vqaflow.pipeline.runtime.self_check import CheckResult, run_check
from vqaflow.pipeline.settings.serialization import hash_network_code
from vqaflow.pipeline.training.dry_run import DryRun
from vqaflow.pipeline.training.step import StepMode


def supports_cuda_graph(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether a step can be captured as a CUDA graph.

    fp16 cannot, because loss scaling synchronizes with the device. Distributed training cannot,
    because DDP's hooks run on the host.
    """
    return (
        device.type == "cuda"
        and dtype != torch.float16
        and DistributedContext.from_environment().size == 1
    )


def choose_fastest_mode(dry_run: DryRun, micro_batch: int) -> StepMode:
    """Return the fastest mode that the settings and the hardware allow, without checking it."""
    compile_setting = dry_run.settings.runtime.compile  # None selects automatically
    device = dry_run.device
    compiled = bool(compile_setting)
    if compile_setting is None and device.type == "cuda" and dry_run.settings.model.is_large:
        compiled = has_bf16(device) and find_spec("triton") is not None
    graphed = compile_setting is not False and supports_cuda_graph(device, dry_run.dtype)
    return StepMode(micro_batch, compiled, graphed)


def choose_fallback_mode(
    dry_run: DryRun, failed_mode: StepMode, out_of_memory: bool
) -> StepMode | None:
    """Return the mode to try after `failed_mode`, or None if there is none.

    Running out of memory halves the micro-batch size, down to 1. Any other failure selects the
    next of: compiled and graphed, graphed only, compiled only, eager.
    """
    if out_of_memory and failed_mode.micro_batch > 1:
        return replace(failed_mode, micro_batch=math.ceil(failed_mode.micro_batch / 2))
    if failed_mode.compiled:
        return replace(failed_mode, compiled=False)
    if failed_mode.graphed:
        return replace(choose_fastest_mode(dry_run, failed_mode.micro_batch), graphed=False)
    return None


def find_working_mode(dry_run: DryRun, mode: StepMode) -> StepMode:
    """Return `mode` or its first fallback that passes the self-check. Eager mode is not checked."""
    while mode.is_optimized:
        result = check_mode(dry_run, mode, remember=True)
        if not result.error:
            break
        log.warning("Training with %s failed its self-check: %s", mode, result.error)
        fallback_mode = choose_fallback_mode(dry_run, mode, result.out_of_memory)
        mode = fallback_mode or StepMode(mode.micro_batch)
    return mode


def check_mode(dry_run: DryRun, mode: StepMode, *, remember: bool) -> CheckResult:
    """Compare `mode` with eager steps in a subprocess. `remember` enables the cache of passes."""
    cache_key = _make_cache_key(dry_run) if remember else None
    return run_check(str(mode), partial(dry_run.verify_mode, mode), dry_run.device, cache_key)


def _make_cache_key(dry_run: DryRun) -> str:
    model = dry_run.settings.model
    training = dry_run.settings.training
    recipe = (training.loss, training.optimizer, training.clip_norm)
    shapes = (dry_run.sizes, dry_run.region_shape, dry_run.question_length, dry_run.dtype)
    return repr((model, hash_network_code(model), recipe, shapes))
