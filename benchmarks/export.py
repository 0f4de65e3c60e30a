"""The default model's ONNX export, against the torch path and against a VLM. Needs the hub."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import vqaflow
from benchmarks.answer_latency import BASELINE_DESCRIPTION, load_baseline, summarize_latencies
from benchmarks.default_model import QUESTIONS, train_default_model
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds

AskFunction = Callable[[Path, str], object]
TORCH_DESCRIPTION = "the same model.h5 in torch"


def benchmark_export(context: BenchmarkContext, baseline: str) -> BenchmarkResult:
    """Alternate between the export and a `baseline`: "torch", "vlm" or "command"."""
    context = replace(context, device="cpu")
    run, image_paths = train_default_model(context, vlm="none")
    model_path = run.folder / "model.h5"
    directory = context.directory / "default-model-export"
    if not directory.exists():
        vqaflow.export_model(model_path, directory)
    if baseline == "command":
        functions = [partial(_run_ask_command, path) for path in (directory, model_path)]
        work, pair_count = "A cold `vqaflow ask` of an ONNX export", context.scale_count(4, 2)
        return _compare(work, TORCH_DESCRIPTION, functions, image_paths[:pair_count])
    ask_baseline: AskFunction = load_baseline(context) if baseline == "vlm" else run.model.ask
    return _compare(
        "Ask an ONNX export about a new image",
        BASELINE_DESCRIPTION if baseline == "vlm" else TORCH_DESCRIPTION,
        [vqaflow.load(directory).ask, ask_baseline],
        image_paths[: context.scale_count(16, 3)],
    )


def _compare(
    work: str, baseline: str, functions: Sequence[AskFunction], image_paths: Sequence[Path]
) -> BenchmarkResult:
    """Time the export's function and the baseline's in turn, on each image."""
    durations = [
        [measure_seconds(partial(function, path, question)) for function in functions]
        for path, question in zip(image_paths, QUESTIONS, strict=False)
    ]
    return summarize_latencies(work, baseline, *zip(*durations, strict=True))


def _run_ask_command(model_path: Path, image_path: Path, question: str) -> None:
    command = Path(sys.executable).with_name("vqaflow")
    arguments = ["ask", str(model_path), str(image_path), question, "--device", "cpu"]
    subprocess.run([command, *arguments], check=True, capture_output=True)
