"""Device and dtype selection, and the torch configuration that a stage runs under."""

import os
import re
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vqaflow.extract.optimized.packed_linear import has_onednn
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.schema import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The CPU allocator and the CUDA libraries raise a RuntimeError with one of these in its message.
OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "out of memory", "_STATUS_ALLOC_FAILED")


def count_gpus(device_name: str) -> int:
    """Return the number of visible GPUs if `device_name` is "auto" or "cuda", and otherwise 0."""
    if device_name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.cuda.device_count()
    return 0


def choose_device(device_name: str) -> torch.device:
    """Resolve a --device value. The local rank offsets the GPU index, giving one GPU per process.

    Raises:
        PipelineError: The GPU does not exist, or this torch build has no kernels for it.
    """
    if device_name == "cpu" or (device_name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    _, _, first_index = device_name.partition(":")
    index = int(first_index or 0) + DistributedContext.from_environment().local_rank
    if index >= torch.cuda.device_count():
        raise PipelineError(
            f"--device {device_name} needs GPU {index}, but torch {torch.__version__} detects "
            f"{torch.cuda.device_count()} CUDA devices. Check the NVIDIA driver, that torch is a "
            "CUDA build, and --processes; or use --device cpu."
        )
    device = torch.device("cuda", index)
    check_compute_capability(device)
    return device


def check_compute_capability(device: torch.device) -> None:
    """Raise `PipelineError` if a GPU is older than every architecture of this torch build."""
    architectures = " ".join(torch.cuda.get_arch_list())  # such as "sm_75 sm_90a compute_120"
    supported = [divmod(int(number), 10) for number in re.findall(r"_(\d+)", architectures)]
    capability = torch.cuda.get_device_capability(device)
    if supported and capability < min(supported):
        min_major, min_minor = min(supported)
        raise PipelineError(
            f"GPU {device.index} ({describe_device(device)}) has compute capability "
            f"{capability[0]}.{capability[1]}, but torch {torch.__version__} has kernels only for "
            f"{min_major}.{min_minor} and later. Install a torch build that supports this GPU, or "
            "use another GPU or --device cpu."
        )


def describe_device(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's vector instruction set and thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()  # the public API needs torch 2.11


def choose_training_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Resolve --precision for training.

    "auto" prefers bf16, which needs no loss scaling. Without hardware support for it, a GPU uses
    fp16 and a CPU uses fp32.
    """
    if precision != "auto":
        return DTYPES[precision]
    if has_bf16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def choose_extraction_dtype(
    precision: Precision, device: torch.device, *, supports_int8: bool = False
) -> torch.dtype:
    """Resolve --precision for a pretrained encoder.

    "auto" is int8 on an x86 CPU if the encoder implements it (`offers_int8`). On a GPU it is
    fp16, because bf16's shorter mantissa changes which boxes a detector selects. In all other
    cases the result is the training dtype.
    """
    if precision == "auto" and supports_int8 and has_onednn(device):
        return torch.int8
    if precision == "auto" and device.type == "cuda":
        return torch.float16
    return choose_training_dtype(precision, device)


def choose_inference_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Resolve --precision for a trained network.

    "auto" is fp32 on a CPU, so that a question gets the same answer alone as in a batch. In all
    other cases the result is the training dtype.
    """
    if precision == "auto" and device.type == "cpu":
        return torch.float32
    return choose_training_dtype(precision, device)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception in its context chain, is a failed allocation."""
    if error is None:
        return False
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, RuntimeError) and any(
        message in str(error) for message in OUT_OF_MEMORY_MESSAGES
    ):
        return True
    return is_out_of_memory(error.__context__)


@contextmanager
def add_scripts_to_path() -> Iterator[None]:
    """Temporarily prepend this Python environment's scripts directory to PATH.

    triton searches PATH for ptxas and gcc, and PATH omits an environment that is not activated.
    """
    original_path = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), original_path])
    try:
        yield
    finally:
        os.environ["PATH"] = original_path


@contextmanager
def use_device(device: torch.device, dtype: torch.dtype, memory_hint: str) -> Iterator[None]:
    """Configure torch to compute on `device`, and restore its settings and RNG state on exit.

    Args:
        device: The device that the block computes on.
        dtype: The block's compute dtype. fp32 disables TF32 in cuDNN.
        memory_hint: An imperative phrase that says how to use less memory, such as
            "lower --image-size".

    Raises:
        PipelineError: The block ran out of memory. The message ends with `memory_hint`.
    """
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    original_thread_count = torch.get_num_threads()
    original_allow_tf32 = cudnn.allow_tf32
    original_cudnn_attention = cuda.cudnn_sdp_enabled()
    cudnn.allow_tf32 = dtype != torch.float32
    # cuDNN's attention builds a plan for each shape, and its masked backward pass can return NaN.
    cuda.enable_cudnn_sdp(False)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.set_num_threads(1)  # otherwise each reader thread starts a pool of a thread per core
    try:
        gpus = [device] if device.type == "cuda" else []
        with add_scripts_to_path(), torch.random.fork_rng(gpus):
            yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise PipelineError(
            f"Out of memory on {device}; finished work is kept. Free some memory, or {memory_hint}."
        ) from None
    finally:
        cudnn.allow_tf32 = original_allow_tf32
        torch.set_num_threads(original_thread_count)
        cuda.enable_cudnn_sdp(original_cudnn_attention)
