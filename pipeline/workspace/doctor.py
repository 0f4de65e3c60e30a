"""Checks the installation, the GPUs and the disk, and suggests a remedy for each problem."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from vqaflow.extract.errors import get_first_line
from vqaflow.pipeline.console import format_bytes
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.disk_space import find_existing_ancestor
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.files import StrPath
from vqaflow.pipeline.io.locks import try_lock

Level = Literal["ok", "note", "fault"]  # a note limits what can be run; a fault stops a run

REINSTALL_REMEDY = "Run `make env` in a checkout, or `pip install .` in a new virtual environment."
COMPILER_REMEDY = (
    "Training is faster with: conda install -c conda-forge triton cuda-cudart-dev gcc gxx"
)
FALLBACK_REMEDY = "Runs fall back on a slower path automatically."
LIBRARIES = (
    "torch",
    "torchvision.ops",
    "transformers",
    "timm",
    "tokenizers",
    "easy_vqa",
    "luigi",
    "pandas",
    "pyarrow",
    "pillow_heif",
    "tifffile",
    "imagecodecs",
)
MIN_DISK_BYTES = 3e9
VQA2_DISK_BYTES = 75e9
MIN_GPU_BYTES = 11e9
DRY_RUN_BATCH_SIZE = 32


class Finding(NamedTuple):
    """The result of one check."""

    level: Level
    subject: str
    detail: str
    remedy: str = ""


def examine(work_dir: StrPath) -> Iterator[Finding]:
    """Check the libraries, the GPUs with their optimized paths, and the disk of `work_dir`."""
    libraries = [_check_import(name, "fault", REINSTALL_REMEDY) for name in LIBRARIES]
    yield from libraries
    yield _check_import(
        "detectron2.modeling",
        "note",
        "Only --detector bottom-up needs it: conda install -c conda-forge detectron2",
    )
    yield _check_tasks_module()
    has_torch = libraries[0].level == "ok"
    if has_torch:
        yield from _check_gpus()
    if find_spec("triton"):
        yield _check_compiler()
    yield from _check_disk(Path(work_dir).absolute())


def _check_import(module: str, failure_level: Level, remedy: str) -> Finding:
    package = module.partition(".")[0]
    try:
        import_module(module)
        return Finding("ok", package, version(package))
    except Exception as error:  # incompatible builds raise any type of exception
        return Finding(failure_level, package, get_first_line(error), remedy)


def _check_tasks_module() -> Finding:
    spec = find_spec("tasks")
    expected_path = Path(str(files("vqaflow"))).parent / "tasks.py"
    if spec and spec.origin and Path(spec.origin).resolve() == expected_path.resolve():
        return Finding("ok", "tasks", "Luigi imports vqaflow's module")
    detail = f"{spec.origin} shadows vqaflow's module" if spec else "Luigi cannot import it"
    return Finding("fault", "tasks", detail, f"Check PYTHONPATH. {REINSTALL_REMEDY}")


def _check_gpus() -> Iterator[Finding]:
    import torch

    from vqaflow.pipeline.runtime.devices import check_compute_capability

    if not torch.cuda.is_available():
        yield _diagnose_unavailable_gpu(torch.version.cuda)
        return
    failed_indices = set()
    for index in range(torch.cuda.device_count()):
        subject = f"GPU {index}"
        try:
            check_compute_capability(torch.device("cuda", index))
            torch.ones(1, device=index).sum().item()
        except (PipelineError, RuntimeError) as error:
            failed_indices.add(index)
            remedy = "Free the GPU, or install a torch build that supports it."
            yield Finding("fault", subject, get_first_line(error), remedy)
            continue
        free_bytes = torch.cuda.mem_get_info(index)[0]
        detail = f"{torch.cuda.get_device_name(index)}, {format_bytes(free_bytes)} free"
        if free_bytes < MIN_GPU_BYTES:
            yield Finding("note", subject, detail, "Preset paper may need a lower --window.")
        else:
            yield Finding("ok", subject, detail)
    if 0 not in failed_indices:
        yield from _check_optimized_paths()


def _diagnose_unavailable_gpu(cuda_version: str | None) -> Finding:
    nvidia_smi = shutil.which("nvidia-smi")
    if not nvidia_smi or subprocess.run([nvidia_smi, "-L"], capture_output=True).returncode:
        remedy = "Preset small runs on a CPU. For the papers' runs, use an NVIDIA GPU and driver."
        return Finding("note", "GPU", "none found", remedy)
    if cuda_version:
        remedy = f"Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {cuda_version}."
        return Finding("fault", "GPU", "torch cannot use it", remedy)
    remedy = "Rebuild the environment on this machine: rm -r .venv && make env"
    return Finding("fault", "GPU", "this torch build has no CUDA support", remedy)


def _check_compiler() -> Finding:
    from vqaflow.pipeline.runtime.toolchain import check_toolchain

    try:
        check_toolchain()
    except Exception as error:  # triton's and the compiler's exceptions have no common base
        error_lines = [line for line in str(error).splitlines() if "error" in line]
        detail = get_first_line(error_lines[0] if error_lines else error)
        return Finding("note", "compiler", detail, COMPILER_REMEDY)
    return Finding("ok", "compiler", "triton finds its headers and ptxas, and builds a kernel")


def _check_optimized_paths() -> Iterator[Finding]:
    """Run the self-checks of a VQA v2 run, ignoring any cached results."""
    from vqaflow.pipeline.features.fusion import can_fuse, check_fusion
    from vqaflow.pipeline.runtime.devices import choose_extraction_dtype
    from vqaflow.pipeline.training.dry_run import DryRun
    from vqaflow.pipeline.training.step_modes import (
        check_mode,
        choose_fallback_mode,
        choose_fastest_mode,
    )

    [settings] = resolve_settings({"dataset": "vqa2"})
    dry_run = DryRun.from_settings(settings, settings.detector.feature_width)
    dtype = choose_extraction_dtype("auto", dry_run.device)
    if find_spec("detectron2") and can_fuse(settings.detector, dry_run.device, dtype):
        result = check_fusion(settings.detector, dry_run.device, dtype, remember=False)
        if result.error:
            detail = f"fused convolutions: {result.error}"
            yield Finding("note", "extraction", detail, FALLBACK_REMEDY)
        else:
            yield Finding("ok", "extraction", f"fusion is {result.value:.2f} times as fast")

    mode = choose_fastest_mode(dry_run, DRY_RUN_BATCH_SIZE)
    while mode.is_optimized:
        result = check_mode(dry_run, mode, remember=False)
        if not result.error:
            break
        yield Finding("note", "training", f"{mode}: {result.error}", FALLBACK_REMEDY)
        fallback = choose_fallback_mode(dry_run, mode, result.out_of_memory)
        assert fallback  # an optimized mode always has one
        mode = fallback
    yield Finding("ok", "training", str(mode))


def _check_disk(work_dir: Path) -> Iterator[Finding]:
    directory = find_existing_ancestor(work_dir)
    try:
        with tempfile.TemporaryDirectory(dir=directory) as test_directory:
            if lock := try_lock(Path(test_directory, "target")):
                lock.release()
            Path(test_directory, "symlink").symlink_to("target")
    except OSError as error:
        detail = f"cannot write, lock or create symlinks in {directory}: {error.strerror}"
        yield Finding("fault", "work dir", detail, "Choose another --work-dir.")
        return
    yield Finding("ok", "work dir", str(work_dir))

    free_bytes = shutil.disk_usage(directory).free
    detail = f"{format_bytes(free_bytes)} free"
    if free_bytes >= VQA2_DISK_BYTES:
        yield Finding("ok", "disk", detail)
        return
    remedy = (
        "A first run needs 3 GB, VQA v2 75 GB, and QBN on VQA v2 275 GB. "
        "Run `vqaflow clean`, or choose another --work-dir."
    )
    yield Finding("fault" if free_bytes < MIN_DISK_BYTES else "note", "disk", detail, remedy)
