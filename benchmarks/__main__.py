"""Measure the throughput of each stage against a baseline, on synthetic inputs."""

import argparse
import json
import pkgutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

from benchmarks.registry import BENCHMARKS, COMMANDS, CPU_DEFAULTS, GPU_DEFAULTS
from benchmarks.runner import describe_hardware, run_benchmarks, run_in_subprocess
from benchmarks.timing import BenchmarkContext


def main() -> None:
    """Run the one of `COMMANDS` that the first argument names, or else throughput benchmarks."""
    if len(sys.argv) > 1 and sys.argv[1] in COMMANDS:
        command_name = sys.argv.pop(1)
        pkgutil.resolve_name(f"benchmarks.{COMMANDS[command_name]}")()
    else:
        _measure_throughput()


def _measure_throughput() -> None:
    """Run the selected benchmarks, print their table and write their results as JSON."""
    arguments = _parse_arguments()
    start_time = time.monotonic()
    hardware = run_in_subprocess(describe_hardware, arguments.device)
    report: dict[str, Any] = {"hardware": hardware, "scale": arguments.scale, "parts": {}}
    with tempfile.TemporaryDirectory(dir=arguments.temp_dir) as directory:
        context = BenchmarkContext(Path(directory), hardware["device"], arguments.scale)
        names = arguments.parts or (GPU_DEFAULTS if context.uses_gpu else CPU_DEFAULTS)
        for name, result in zip(names, run_benchmarks(names, context), strict=True):
            report["parts"][name] = result
            report["seconds"] = time.monotonic() - start_time
            arguments.json.write_text(json.dumps(report, indent=2))
    print(f"\n{', '.join(map(str, hardware.values()))}; {report['seconds']:.0f} s in all\n")
    rows = [_format_row(result) for result in report["parts"].values()]
    print(tabulate(rows, "keys", "pipe", disable_numparse=True))


def _parse_arguments() -> argparse.Namespace:
    choices = ", ".join(BENCHMARKS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.epilog = f"Commands with their own --help: {', '.join(COMMANDS)}."
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {choices}")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N")
    parser.add_argument(
        "--json", type=Path, default=Path("benchmarks.json"), metavar="FILE", help="the output file"
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the input sizes and measurement times"
    )
    parser.add_argument(
        "--temp-dir", type=Path, help="the directory for the inputs, which take 20 GB on a GPU"
    )
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in BENCHMARKS:
            parser.error(f"unknown benchmark {name}: choose from {choices}")
    return arguments


def _format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def _format_row(result: dict[str, Any]) -> dict[str, str]:
    warm_up_seconds = result["warm_up_seconds"]
    baseline_rate = result["baseline_rate"]
    return {
        "Work": result["work"],
        "Per second": f"{_format_rate(result['rate'])} {result['unit']}",
        "Baseline": _format_rate(baseline_rate) if baseline_rate else "",
        "Gain": f"{result['rate'] / baseline_rate:.1f}x" if baseline_rate else "",
        "Timed": f"{result['seconds']:.1f} s",
        "Warm-up": "" if warm_up_seconds is None else f"{warm_up_seconds:.1f} s",
        "Host memory": f"{result['host_gigabytes']:.1f} GB",
        "The baseline is": result["baseline"],
    }


if __name__ == "__main__":
    main()
