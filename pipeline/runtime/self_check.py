"""Runs checks of optimized code paths in a subprocess, and caches those that pass.

A failing GPU kernel can corrupt the CUDA context or kill its process, so the caller's process
must not run the check.
"""

import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from glob import glob
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from vqaflow.extract.errors import get_first_line
from vqaflow.pipeline.console import log
from vqaflow.pipeline.console.tracing import trace_span
from vqaflow.pipeline.distributed import ENVIRONMENT_VARIABLES
from vqaflow.pipeline.io.files import get_user_cache_directory, write_if_changed
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.runtime.devices import describe_device, is_out_of_memory
from vqaflow.pipeline.runtime.shutdown import skip_gc_at_exit

TIMEOUT_SECONDS = 600
PACKAGE_DIRECTORY = Path(__file__).parents[2]
# The packages whose code a check can run. Registries load some of it by name, without an import.
CHECKED_PACKAGES = ("extract", "models", "pipeline")
DRIVER_VERSION_PATH = Path("/proc/driver/nvidia/version")


class CheckResult(NamedTuple):
    """The return value of a check that passed, or the error of one that failed."""

    value: Any = None  # JSON-serializable
    error: str = ""  # a one-line error message; empty if the check passed
    out_of_memory: bool = False  # whether the error was a failed allocation


def run_check(
    subject: str, check: Callable[[], Any], device: torch.device, cache_key: object = None
) -> CheckResult:
    """Call `check` in a subprocess, or return its cached result.

    Failures are not cached, so a fix takes effect on the next run.

    Args:
        subject: What is checked, such as "fused convolutions". It is logged.
        check: A picklable function that returns a JSON-serializable value or raises.
        device: The device that `check` uses.
        cache_key: A JSON-serializable value that identifies the check, together with `subject`,
            the device, vqaflow's code and the libraries' versions. None disables the cache.
    """
    fingerprint = compute_fingerprint(
        [subject, cache_key, _hash_sources(), _describe_platform(device)]
    )
    cache_path = get_user_cache_directory() / "checks" / f"{fingerprint}.json"
    if cache_key is not None:
        with suppress(OSError, ValueError):
            return CheckResult(json.loads(cache_path.read_bytes()))
    log.info("Checking %s on %s", subject, describe_device(device))
    with trace_span("self-check", label=subject):
        result = _run_in_subprocess(check)
    if cache_key is not None and not result.error:
        with suppress(OSError):  # with a read-only cache, the next run repeats the check
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            write_if_changed(cache_path, json.dumps(result.value).encode())
    return result


def _hash_sources() -> str:
    """Return a hash of the source files that the check's subprocess would import now."""
    digest = hashlib.sha256()
    for package in CHECKED_PACKAGES:
        for name in sorted(glob(f"{package}/**/*.py", root_dir=PACKAGE_DIRECTORY, recursive=True)):
            digest.update(name.encode() + (PACKAGE_DIRECTORY / name).read_bytes())
    return digest.hexdigest()


def _describe_platform(device: torch.device) -> list[str]:
    """Return the device's name and the versions of the driver and of the relevant libraries."""
    return [
        describe_device(device),
        DRIVER_VERSION_PATH.read_text() if DRIVER_VERSION_PATH.exists() else "",
        torch.__version__,
        str(torch.backends.cudnn.version()),
        version("triton") if find_spec("triton") else "",
    ]


def _run_in_subprocess(check: Callable[[], Any]) -> CheckResult:
    """Call `check` in a new interpreter. multiprocessing would rerun the user's main script."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ENVIRONMENT_VARIABLES
    }
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.json")
        try:
            process = subprocess.run(
                [sys.executable, "-P", "-m", __name__, result_path],
                input=pickle.dumps(check),
                capture_output=True,
                env=environment,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return CheckResult(error=f"the check timed out after {TIMEOUT_SECONDS} s")
        if result_path.exists():
            return CheckResult(*json.loads(result_path.read_bytes()))
    exit_code = process.returncode
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    return CheckResult(error=f"the check's subprocess crashed ({cause})")


def _execute_check(check: Callable[[], Any]) -> CheckResult:
    """Call `check` in this process, and convert an exception to a failed result."""
    try:
        return CheckResult(check())
    except Exception as error:
        message = f"{type(error).__name__}: {get_first_line(error)}"
        return CheckResult(error=message, out_of_memory=is_out_of_memory(error))


def main(result_path: Path) -> None:
    """Run the pickled check from standard input, and write its result to `result_path` as JSON."""
    skip_gc_at_exit()
    # The lambda makes an error in unpickling, such as an unimportable class, fail the check too.
    result = _execute_check(lambda: pickle.load(sys.stdin.buffer)())
    write_if_changed(result_path, json.dumps(result).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
