"""Runs each benchmark in a fresh process, and records its peak memory."""

import os
import pkgutil
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from typing import Any

from benchmarks.registry import BENCHMARKS
from benchmarks.timing import BenchmarkContext

MIN_CORES_FOR_CONCURRENCY = 12


def run_in_subprocess(
    function: Callable[..., dict[str, Any]], *arguments: object
) -> dict[str, Any]:
    """Call `function` in a spawned process, which isolates its peak memory and warm-up time."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_benchmarks(names: Sequence[str], context: BenchmarkContext) -> Iterator[dict[str, Any]]:
    """Yield the results in the order of `names`.

    On a GPU host with enough cores, the CPU-only benchmarks run concurrently with the others.
    """
    has_spare_cores = context.uses_gpu and (os.cpu_count() or 1) >= MIN_CORES_FOR_CONCURRENCY
    with ThreadPoolExecutor(1) as background:
        futures = {
            name: background.submit(run_in_subprocess, _run_benchmark, name, context)
            for name in names
            if has_spare_cores and BENCHMARKS[name].is_cpu_only
        }
        for name in names:
            if name in futures:
                yield futures[name].result()
            else:
                yield run_in_subprocess(_run_benchmark, name, context)


def describe_hardware(device_name: str) -> dict[str, Any]:
    """Return the resolved device, its bf16 support, the core count and the torch version."""
    import torch

    from vqaflow.pipeline.runtime.devices import choose_device, describe_device, has_bf16

    device = choose_device(device_name)
    return {
        "device": str(device),
        "name": describe_device(device),
        "bf16": "bf16" if has_bf16(device) else "no bf16",
        "cores": f"{os.cpu_count()} cores",
        "torch": f"torch {torch.__version__}",
    }


def _run_benchmark(name: str, context: BenchmarkContext) -> dict[str, Any]:
    print(f"== {name}", file=sys.stderr)
    benchmark = BENCHMARKS[name]
    function = pkgutil.resolve_name(f"benchmarks.{benchmark.function}")
    result = asdict(function(context, *benchmark.arguments))
    result["host_gigabytes"] = _get_peak_rss_gigabytes()
    torch = sys.modules.get("torch")
    if context.uses_gpu and torch:
        result["gpu_gigabytes"] = torch.cuda.max_memory_reserved() / 1e9
    return result


def _get_peak_rss_gigabytes() -> float:
    """Return the peak resident memory of this process or of its largest child."""
    scopes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(scope).ru_maxrss for scope in scopes)
    return peak / (1e9 if sys.platform == "darwin" else 1e6)  # bytes on macOS, kilobytes on Linux
