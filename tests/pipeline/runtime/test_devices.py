import os
import sys
from pathlib import Path

import pytest
import torch

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.runtime.devices import (
    choose_device,
    choose_extraction_dtype,
    choose_inference_dtype,
    choose_training_dtype,
    use_device,
)

CPU = torch.device("cpu")


def test_use_device_disables_cudnn_attention_and_restores_state():
    def get_state():
        return torch.backends.cuda.cudnn_sdp_enabled(), os.environ["PATH"]

    original_state = get_state()
    expected_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with use_device(CPU, torch.float32, ""):
        assert get_state() == (False, expected_path)
    assert get_state() == original_state


@pytest.mark.parametrize(
    ("has_bf16", "expected"), [(False, torch.float32), (True, torch.bfloat16)], ids=str
)
def test_auto_precision_on_cpu_uses_bf16_except_for_inference(has_bf16, expected, monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.runtime.devices.has_bf16", lambda _: has_bf16)
    assert choose_training_dtype("auto", CPU) == expected
    assert choose_extraction_dtype("auto", CPU) == expected
    assert choose_inference_dtype("auto", CPU) == torch.float32


def mock_gpu(monkeypatch, capability, architectures):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)


@pytest.mark.parametrize("device_name", ["auto", "cuda:0"])
def test_choose_device_rejects_gpu_below_minimum_capability(device_name, monkeypatch):
    mock_gpu(monkeypatch, (7, 0), "sm_100 sm_75 sm_90a compute_120")
    with pytest.raises(PipelineError, match=r"V100\) has compute capability 7\.0.* 7\.5 and later"):
        choose_device(device_name)
    assert choose_device("cpu") == CPU


@pytest.mark.parametrize(
    ("capability", "architectures"),
    [((7, 5), "sm_75 sm_90"), ((12, 0), "sm_75 compute_90"), ((9, 0), "gfx90a gfx942")],
)
def test_choose_device_accepts_supported_gpu(capability, architectures, monkeypatch):
    mock_gpu(monkeypatch, capability, architectures)
    assert choose_device("auto") == torch.device("cuda", 0)
