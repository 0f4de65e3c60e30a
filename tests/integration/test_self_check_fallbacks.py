"""An optimized code path that fails in any way makes a run slower, but does not change it."""

import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from tests.support.failure_injection import (
    FAILURE_MODES,
    inject_fusion_failure,
    inject_training_failure,
    patch_all_processes,
    run_checks_in_process,
    skip_self_checks,
)
from tests.support.shapes import draw_shape
from tests.support.training import fail_at_step, read_curves, read_step_mode, run_training
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.runtime import self_check
from vqaflow.pipeline.runtime.toolchain import check_toolchain
from vqaflow.pipeline.training.step import TrainStep
from vqaflow.pipeline.workspace import doctor

FLAGS = {"precision": "fp32", "dropout": 0, "optimizer": "adamax", "learning_rate": 0.02}
EXPECTED_MESSAGES = {
    "raise": "no such kernel",
    "crash": "subprocess crashed",
    "wrong": "ArithmeticError",
}
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def eager_losses(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("eager")):
        run_training(**FLAGS, compile=False)
        return read_curves()["loss"]


@pytest.fixture(scope="module")
def unfused_features(checkpoint, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("unfused")), h5py.File(extract_features(checkpoint)) as file:
        return file["features"][:]


def extract_features(checkpoint):
    draw_shape("red", "circle", 0).save("image.png")
    flags = ["--detector", "bottom-up", "--detector-weights", str(checkpoint), "--image-size", "32"]
    flags += ["--proposals", "1", "--precision", "fp32", "--out", "features.h5"]
    main(["extract", "image.png", *flags])
    return Path("features.h5")


def inject_into_checks(monkeypatch, inject, *failure_modes):
    """Inject failures into the run and its self-checks. Only a crash needs a real subprocess."""
    if "crash" in failure_modes:
        patch_all_processes(monkeypatch, inject, *failure_modes)
    else:
        inject(monkeypatch, *failure_modes)
        run_checks_in_process(monkeypatch)


def assert_trains_in_mode(expected_mode, expected_losses, **flags):
    run_training(**FLAGS | flags)
    assert read_step_mode() == f"{expected_mode} (micro-batch size 8)"
    np.testing.assert_allclose(read_curves()["loss"], expected_losses, rtol=2e-3)


@pytest.mark.parametrize("failure_mode", FAILURE_MODES)
def test_failed_compile_check_falls_back_to_graph(failure_mode, eager_losses, monkeypatch, capsys):
    inject_into_checks(monkeypatch, inject_training_failure, failure_mode, None)
    assert_trains_in_mode("a CUDA graph", eager_losses, compile=True)
    assert EXPECTED_MESSAGES[failure_mode] in capsys.readouterr().err


@pytest.mark.parametrize("failure_mode", FAILURE_MODES)
def test_failed_graph_check_falls_back_to_eager(failure_mode, eager_losses, monkeypatch, capsys):
    inject_into_checks(monkeypatch, inject_training_failure, None, failure_mode)
    assert_trains_in_mode("eager steps", eager_losses)
    assert EXPECTED_MESSAGES[failure_mode] in capsys.readouterr().err


@pytest.mark.parametrize("failure_mode", FAILURE_MODES)
def test_failed_fusion_check_falls_back_to_unfused_convolutions(
    failure_mode, checkpoint, unfused_features, monkeypatch, capsys
):
    inject_into_checks(monkeypatch, inject_fusion_failure, failure_mode)
    path = extract_features(checkpoint)
    assert EXPECTED_MESSAGES[failure_mode] in capsys.readouterr().err
    with h5py.File(path) as file:
        assert file.attrs["convolutions"] == "plain"
        np.testing.assert_array_equal(file["features"], unfused_features)


def test_fusion_check_passes_and_returns_unfused_time_over_fused_time(monkeypatch):
    pytest.importorskip("detectron2")
    from vqaflow.extract.image.bottom_up.convolutions import ConvolutionRunner
    from vqaflow.extract.image.bottom_up.fusion_check import measure_fused_speedup

    inject_fusion_failure(monkeypatch)
    original_conv_relu = ConvolutionRunner.apply_conv_relu
    durations = []

    def time_conv_relu(convolutions, *arguments):
        durations.append(1 if convolutions.fused else 3)
        return original_conv_relu(convolutions, *arguments)

    monkeypatch.setattr(ConvolutionRunner, "apply_conv_relu", time_conv_relu)
    monkeypatch.setattr(time, "perf_counter", lambda: sum(durations))
    assert measure_fused_speedup(CPU, torch.float32, (1, 32, 42), 1) == 3


def test_run_check_reports_exception_from_subprocess():
    result = self_check.run_check("an allocation", partial(torch.empty, 1 << 50), CPU)
    assert result.error.startswith("RuntimeError: ")
    assert result.out_of_memory


def test_passed_mode_check_is_cached(monkeypatch, capsys):
    inject_into_checks(monkeypatch, inject_training_failure)
    for directory, expected_check_count in [("first", 1), ("second", 0)]:
        run_training(directory, **FLAGS | {"dropout": 0.3}, compile=True, epochs=1)
        assert read_step_mode(directory).startswith("compiled blocks and a CUDA graph")
        assert capsys.readouterr().err.count("Checking") == expected_check_count


def test_failed_step_resumes_in_each_fallback_mode(eager_losses, monkeypatch, capsys):
    inject_training_failure(monkeypatch)
    skip_self_checks(monkeypatch)
    fail_at_step(monkeypatch, 7, RuntimeError, lambda mode: mode.graphed)
    assert_trains_in_mode("compiled blocks", eager_losses, compile=True, checkpoint_seconds=0)
    assert capsys.readouterr().err.count("Resuming from step 7") == 2


def test_mode_check_fails_if_dropout_ignores_seed(monkeypatch, capsys):
    inject_into_checks(monkeypatch, inject_training_failure)
    monkeypatch.setattr(TrainStep, "_seed_generator", lambda _: torch.manual_seed(0))
    run_training(dropout=0.3, epochs=1)
    assert "ArithmeticError: dropout ignores the seed" in capsys.readouterr().err


def test_doctor_reports_failed_check_and_fallback_mode(monkeypatch):
    inject_training_failure(monkeypatch)
    results = iter([self_check.CheckResult(None, "no such kernel")])
    monkeypatch.setattr(self_check, "_run_in_subprocess", lambda _: next(results))
    monkeypatch.setattr("vqaflow.pipeline.features.fusion.can_fuse", lambda *_: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert [(finding.level, finding.detail) for finding in doctor._check_optimized_paths()] == [
        ("note", "a CUDA graph (micro-batch size 32): no such kernel"),
        ("ok", "eager steps (micro-batch size 32)"),
    ]


def test_check_toolchain_compiles_kernel_for_h100(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    check_toolchain(90)
    [ptx_path] = tmp_path.rglob("*.ptx")
    assert ".target sm_90" in ptx_path.read_text()
    assert ptx_path.with_suffix(".cubin").stat().st_size > 0


def test_check_toolchain_raises_if_c_compiler_fails(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("CC", "false")
    with pytest.raises(RuntimeError):
        check_toolchain(90)
