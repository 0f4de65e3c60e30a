"""A check, which needs no GPU, that triton can compile kernels on this machine."""

import os
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path
from typing import Any

from vqaflow.pipeline.runtime.devices import add_scripts_to_path

WARP_SIZE = 32


def check_toolchain(capability: int = 90) -> None:
    """Compile what triton compiles before the first training step: its C driver and a kernel.

    Args:
        capability: The CUDA compute capability to compile for, such as 90 for an H100.

    Raises:
        RuntimeError: The C compiler failed. Errors from triton propagate unchanged.
    """
    triton: Any = import_module("triton")  # installed only with torch's CUDA builds
    language: Any = import_module("triton.language")

    @triton.jit
    def scale_value(pointer):  # type: ignore[no-untyped-def]
        language.store(pointer, 2 * language.load(pointer))

    with add_scripts_to_path():
        _check_driver_source()
        source = triton.compiler.ASTSource(scale_value, {"pointer": "*fp32"})
        target = triton.backends.compiler.GPUTarget("cuda", capability, WARP_SIZE)
        triton.compile(source, target=target)


def _check_driver_source() -> None:
    """Syntax-check triton's C driver on triton's include path. Linking would need a GPU driver."""
    driver: Any = import_module("triton.backends.nvidia.driver")
    conda_directories = Path(sys.prefix).glob("targets/*/include")
    include_directories = [*driver.include_dirs, *conda_directories, sysconfig.get_path("include")]
    include_flags = [f"-I{directory}" for directory in include_directories]
    source_path = Path(driver.__file__).with_suffix(".c")
    command = [os.environ.get("CC", "gcc"), "-fsyntax-only", *include_flags, str(source_path)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
