"""Markers that skip a test on a machine without the hardware that it needs."""

import pytest
import torch

from vqaflow.pipeline.runtime.devices import has_bf16

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
needs_bf16 = pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="needs a CPU with bf16")
