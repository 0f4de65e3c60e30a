"""Fakes of the optimized code paths that raise, crash or return wrong values."""

import os
import pickle
import signal
from pathlib import Path

import torch

from tests.support.fake_graph import FakeGraph, use_fake_graph
from vqaflow.models.base import RegionEncoder
from vqaflow.pipeline.runtime import self_check

FAILURE_MODES = ("raise", "crash", "wrong")


def use_empty_check_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))


def skip_self_checks(monkeypatch):
    """Make the self-check of every step mode pass without running."""
    monkeypatch.setattr(
        "vqaflow.pipeline.training.step_modes.run_check", lambda *_: self_check.CheckResult()
    )


def run_checks_in_process(monkeypatch):
    """Run self-checks in this process, where they see the test's patches and start faster."""

    def execute_check(check):
        return self_check._execute_check(pickle.loads(pickle.dumps(check)))

    monkeypatch.setattr(self_check, "_run_in_subprocess", execute_check)
    use_empty_check_cache(monkeypatch)


def patch_all_processes(monkeypatch, inject, *arguments):
    """Call `inject(monkeypatch, *arguments)` now, and at the start of each check's subprocess."""
    inject(monkeypatch, *arguments)
    site_directory = Path("site").absolute()
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(
        f"import pytest, {__name__} as injection\n"
        f"injection.{inject.__name__}(pytest.MonkeyPatch(), *{arguments!r})\n"
    )
    monkeypatch.syspath_prepend(site_directory)
    use_empty_check_cache(monkeypatch)


def apply_failure(failure_mode, values):
    """Raise, kill this process or corrupt `values`. If `failure_mode` is None, return `values`."""
    if failure_mode == "raise":
        raise RuntimeError("no such kernel")
    if failure_mode == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return values.flip(-1) if failure_mode == "wrong" else values


def inject_training_failure(monkeypatch, compile_failure=None, graph_failure=None):
    """Fake compilation and CUDA graphs. Each failure is one of `FAILURE_MODES`, or None."""
    original_replay = FakeGraph.replay

    def corrupt_regions(_module, _inputs, regions):
        return regions.with_values(apply_failure(compile_failure, regions.values))

    def compile_module(module, **_):
        if isinstance(module, RegionEncoder):
            module.register_forward_hook(corrupt_regions)

    def replay(graph):
        if graph_failure == "wrong":  # as if the optimizer had not been captured
            return
        apply_failure(graph_failure, None)
        original_replay(graph)

    monkeypatch.setattr(torch.nn.Module, "compile", compile_module)
    monkeypatch.setattr(FakeGraph, "replay", replay)
    use_fake_graph(monkeypatch)


def _simulate_cudnn_conv_add_relu(maps, weight, residual, alpha, bias, *layout):
    """Compute cuDNN's fused kernel on a CPU. Like the real one may, it turns NaN into 0."""
    summed = torch.conv2d(maps, weight, bias, *layout) + alpha * residual
    return summed.where(summed > 0, 0)


def inject_fusion_failure(monkeypatch, failure_mode=None):
    """Enable fused convolutions on a CPU. `failure_mode` is one of `FAILURE_MODES`, or None."""
    from vqaflow.extract.image.bottom_up import detector
    from vqaflow.extract.image.bottom_up.convolutions import ConvolutionRunner

    original_conv_relu = ConvolutionRunner.apply_conv_relu

    def run_conv_relu(convolutions, *arguments):
        maps = original_conv_relu(convolutions, *arguments)
        return apply_failure(failure_mode, maps) if convolutions.fused else maps

    monkeypatch.setattr(ConvolutionRunner, "apply_conv_relu", run_conv_relu)
    monkeypatch.setattr(torch.ops.aten, "cudnn_convolution_add_relu", _simulate_cudnn_conv_add_relu)
    monkeypatch.setattr(detector, "GPU_BATCH_SIZE", 1)
    monkeypatch.setattr("vqaflow.pipeline.features.fusion.can_fuse", lambda *_: True)
