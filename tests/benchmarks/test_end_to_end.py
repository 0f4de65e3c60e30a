import json
from pathlib import Path

import pytest

from benchmarks.end_to_end.accounting import compute_parts
from benchmarks.end_to_end.timeline import Span, extract_import_spans
from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.console.tracing import TRACE_VARIABLE, trace_span


def compute_parts_by_name(spans, samples=(), scale=0.1):
    return {part.name: part for part in compute_parts(spans, samples, scale)}


def make_loop(label, start, update_times, unit="step"):
    progress = [(time, count) for count, time in enumerate(update_times, 1)]
    return Span("loop", start, update_times[-1], label, unit, progress)


def test_compute_parts_counts_nested_time_once_and_gaps_never():
    spans = [
        Span("start-up", 0, 1),
        Span("models", 3, 13),
        Span("self-check", 4, 9),
        Span("compiling", 5, 8),
    ]
    seconds = {name: part.seconds for name, part in compute_parts_by_name(spans).items()}
    assert seconds == {"start-up": 1, "models": 5, "self-check": 2, "compiling": 3}


def test_compute_parts_integrates_idle_time():
    spans = [Span("start-up", 0, 3), Span("models", 3, 8)]
    parts = compute_parts_by_name(spans, samples=[(2, 0.0), (4, 0.5), (6, 1.0)])
    assert [part.idle_seconds for part in parts.values()] == [2.5, 0.5]
    assert compute_parts_by_name(spans)["models"].idle_seconds is None


def test_compute_parts_scales_a_proportional_stage_without_its_imports():
    parts = compute_parts_by_name([Span("tokens", 0, 5), Span("imports", 0, 3)])
    assert parts["tokens"].projected_seconds == pytest.approx(20)
    assert parts["imports"].projected_seconds == 3


def test_compute_parts_projects_extraction_without_warm_up_or_download():
    download = make_loop("weights", 0, [1, 2], unit="B")
    extraction = make_loop("Extracting", 3, [10, 18, 18.5, 19, 19.5, 20], unit="image")
    parts = compute_parts_by_name([Span("features", 0, 21), download, extraction])
    assert parts["features"].projected_seconds == 4
    assert parts["features: Extracting"].steady_rate == 2
    assert parts["features: Extracting"].projected_seconds == pytest.approx(17 + 54 / 2)


def test_compute_parts_projects_training_without_compiling_or_epoch_start_delays():
    training = make_loop("Training", 0, [30, 35, 36, 41, 42, 43, 48, 49, 50])
    epochs = [Span("epoch", 0, 36), Span("epoch", 36.5, 43), Span("epoch", 43.5, 50)]
    spans = [Span("models", 0, 51), training, Span("compiling", 4, 29), *epochs]
    parts = compute_parts_by_name(spans)
    assert parts["compiling"].projected_seconds == 25
    assert parts["models: Training"].projected_seconds == pytest.approx(25 + 81)


def test_extract_import_spans_keeps_top_level_imports_and_prints_other_lines(capfd):
    lines = [
        b"import time: self [us] | cumulative | imported package\n",
        b"import time:       100 |     900000 |   torch._C\n",
        b"\rTraining import time:       100 |    2000000 | torch\n",
        b"done\n",
    ]
    assert [span.seconds for span in extract_import_spans(lines)] == [pytest.approx(2)]
    assert capfd.readouterr().err == "\rTraining done\n"


def test_trace_file_has_nested_spans_with_progress(monkeypatch):
    monkeypatch.setenv(TRACE_VARIABLE, "trace.jsonl")
    with trace_span("features", label="val"), make_progress_bar("Extracting", "image") as bar:
        for count in (2, 0, 3):
            bar.update(count)
    lines = Path("trace.jsonl").read_text().splitlines()
    loop, stage = (Span(**json.loads(line)) for line in lines)
    assert (stage.name, stage.label, loop.label) == ("features", "val", "Extracting")
    assert stage.contains(loop)
    assert [count for _, count in loop.progress] == [2, 5]
