import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.registry import BENCHMARKS, COMMANDS
from tests.support.running import WEIGHTLESS_FLAGS


def test_benchmarks_report_rate_and_baseline():
    names = ["download", "tokenize", "mlin-small", "score"]
    options = ["--scale", "0.002", "--device", "cpu", "--json", Path("out.json").absolute()]
    command = [sys.executable, "-m", "benchmarks", *names, *options]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    results = json.loads(Path("out.json").read_text())["parts"]
    assert list(results) == names
    for result in results.values():
        assert result["work"] in table
        assert min(result["rate"], result["baseline_rate"]) > 0


def test_registry_names_importable_functions():
    for function in [
        *(benchmark.function for benchmark in BENCHMARKS.values()),
        *COMMANDS.values(),
    ]:
        assert callable(pkgutil.resolve_name(f"benchmarks.{function}"))


def test_end_to_end_parts_add_up_to_the_wall_time():
    flags = WEIGHTLESS_FLAGS | {"scale": 0.0002, "epochs": 2, "json": Path("out.json").absolute()}
    command = [sys.executable, "-m", "benchmarks", "end-to-end"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    report = json.loads(Path("out.json").read_text())
    parts = {part["name"]: part for part in report["parts"]}
    assert {"start-up", "tokens", "features: Extracting val", "reports"} <= parts.keys()
    assert parts["models: Training mlin"]["scaling"] == "steady rate"
    assert all(name in table for name in parts)
    total_seconds = sum(part["seconds"] for part in parts.values())
    assert total_seconds == pytest.approx(report["wall_seconds"], rel=0.05)
