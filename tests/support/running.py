"""Run pipeline stages, in this process or through the `luigi` command."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import h5py
import luigi

import tasks
from tests.support.fork_server import run_forked

# These load the pretrained DETR unless `detector_weights` is set to the `tiny_detr` fixture.
FAST_FLAGS = {
    "dataset": "vqa2",
    "detector": "detr",
    "preset": "small",
    "image_size": 64,
    "regions": 4,
    "width": 16,
    "word_width": 16,
    "epochs": 1,
    "device": "cpu",
    "vlm": "none",
}
# For tests that do not depend on the encoder: no weights, and no import of transformers.
WEIGHTLESS_FLAGS = FAST_FLAGS | {
    "detector": f"{Path(__file__).parents[2]}/examples/colour_encoder.py:Colours"
}


def disable_occlusion():
    """Return a patch that makes attribution mask regions, which does not run the image encoder."""
    return patch("vqaflow.pipeline.inference.rescoring.are_regions_local", lambda *_: True)


def get_artifact_mtimes(work_dir=Path("work")):
    """Return each artifact's modification time in nanoseconds, by path."""
    return {path: path.stat().st_mtime_ns for path in work_dir.glob("*/*.h5")}


def run_stage(stage="FullPipeline", *, occlusion=False, **flags):
    """Run a Luigi task in this process, and assert that it succeeds.

    Args:
        stage: The name of a task class in tasks.py.
        occlusion: Whether the report may compute its evidence by occlusion, which runs the image
            encoder on 33 copies of each example image.
        **flags: Task parameters, which override `FAST_FLAGS`.

    Returns:
        The subdirectories of work/ in which an artifact was written, such as {"scores"}.
    """
    previous_mtimes = get_artifact_mtimes()
    with nullcontext() if occlusion else disable_occlusion():
        task = getattr(tasks, stage)(**FAST_FLAGS | flags)
        result = luigi.build([task], detailed_summary=True)
    assert result.status == luigi.LuigiStatusCode.SUCCESS, result.summary_text
    return {
        path.parent.name
        for path, mtime in get_artifact_mtimes().items()
        if previous_mtimes.get(path) != mtime
    }


def make_luigi_command(stage, *arguments, **flags):
    """Return the argv that runs `stage`. Flags whose value is None are omitted."""
    command = [Path(sys.executable).with_name("luigi"), "--module", "tasks", stage, *arguments]
    for name, value in flags.items():
        if value is not None:
            command += [f"--{name.replace('_', '-')}", str(value)]
    return command


def run_luigi(stage, *arguments, **flags):
    """Run `stage` in a subprocess, and return its `CompletedProcess`."""
    command = make_luigi_command(stage, *arguments, **flags)
    return subprocess.run(command, capture_output=True, text=True, timeout=400)


def run_forked_luigi(stage, *arguments, **flags):
    """Like `run_luigi`, in a process that has already imported torch."""
    return run_forked(make_luigi_command(stage, *arguments, **flags))


def read_results(work_dir="work"):
    """Return the latest run's ([predictions, metrics], weights by name), as bytes."""
    run_directory = Path(work_dir, "runs/latest")
    with h5py.File(run_directory / "model.h5") as file:
        weights = {name: dataset[()].tobytes() for name, dataset in file["weights"].items()}
    outputs = [(run_directory / name).read_bytes() for name in ("predictions.json", "metrics.json")]
    return outputs, weights
