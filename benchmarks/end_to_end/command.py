"""Time `luigi --module tasks FullPipeline --dataset vqa2` on generated data, from cold caches.

Any other flag, such as --model qbn, is passed on to the pipeline.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tabulate import tabulate

from benchmarks.download import serve_directory
from benchmarks.end_to_end.accounting import Part, compute_parts
from benchmarks.end_to_end.dataset import (
    ANSWER_LIST_NAME,
    CHECKPOINT_NAME,
    MIN_SCALE,
    write_dataset,
)
from benchmarks.end_to_end.timeline import run_pipeline
from benchmarks.end_to_end.utilization import open_meter, sample_utilization

MAX_ACCOUNTING_ERROR = 0.05  # as a fraction of the wall time
SCALING_LEGEND = """The projection is for all of VQA v2 train and val, with the same flags:
  fixed: as measured.
  proportional: divided by --scale. This overstates a part that takes only a fraction of a second.
  steady rate: as measured, plus the remaining images, steps or questions at the rate after warm-up.
It assumes that features are read as fast as in this run, in which they may fit in memory."""


def main() -> None:
    """Generate the data, run the pipeline, print its parts and write them as JSON."""
    arguments, pipeline_flags = _parse_arguments()
    meter = open_meter(arguments.device)
    with tempfile.TemporaryDirectory(dir=arguments.temp_dir) as directory_name:
        directory = Path(directory_name).resolve()
        data_dir = directory / "data"
        print(f"Generating {arguments.scale:g} of VQA v2 in {data_dir}", file=sys.stderr)
        write_dataset(data_dir, arguments.scale, with_checkpoint=arguments.detector == "bottom-up")
        with serve_directory(data_dir) as base_url, sample_utilization(meter) as samples:
            flags = _make_flags(data_dir, base_url, arguments)
            spans, wall_seconds = run_pipeline([*flags, *pipeline_flags], directory)

    parts = compute_parts(spans, samples, arguments.scale)
    total = _sum_parts(parts)
    report = {
        "device": meter.device_name,
        "scale": arguments.scale,
        "flags": sys.argv[1:],
        "wall_seconds": wall_seconds,
        "total": asdict(total),
        "parts": [asdict(part) for part in parts],
        "spans": [asdict(span) for span in sorted(spans, key=lambda span: span.start)],
    }
    arguments.json.write_text(json.dumps(report))
    print(f"\n{meter.device_name}, --scale {arguments.scale:g}\n")
    print(tabulate(map(_format_row, [*parts, total]), "keys", "pipe", disable_numparse=True))
    print(f"\nThe parts add up to {total.seconds / wall_seconds:.1%} of {wall_seconds:.1f} s.")
    print(f"Projected: {total.projected_seconds / 60:,.1f} minutes.\n\n{SCALING_LEGEND}")
    if abs(total.seconds / wall_seconds - 1) > MAX_ACCOUNTING_ERROR:
        sys.exit(f"error: the parts miss over {MAX_ACCOUNTING_ERROR:.0%} of the wall time.")


def _parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks end-to-end", description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "--scale", type=float, default=0.05, help="the fraction of VQA v2's images and questions"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N")
    parser.add_argument("--detector", default="bottom-up", help="bottom-up has seeded weights")
    parser.add_argument(
        "--json", type=Path, default=Path("end-to-end.json"), metavar="FILE", help="the output file"
    )
    parser.add_argument("--temp-dir", type=Path, help="the directory for the data and the features")
    arguments, pipeline_flags = parser.parse_known_args()
    if not MIN_SCALE <= arguments.scale <= 1:
        parser.error(f"--scale {arguments.scale:g} must be between {MIN_SCALE:.6f} and 1")
    return arguments, pipeline_flags


def _make_flags(data_dir: Path, base_url: str, arguments: argparse.Namespace) -> list[str]:
    """Return the flags that make the pipeline use `data_dir`, which is served at `base_url`."""
    values = {
        "--dataset": "vqa2",
        "--data-dir": data_dir,
        "--device": arguments.device,
        "--detector": arguments.detector,
        "--answer-list": data_dir / ANSWER_LIST_NAME,  # the full class count at any scale
    }
    if arguments.detector == "bottom-up":
        # The published weights have URLs too. With a local file, the report may run occlusion.
        values["--detector-weights"] = f"{base_url}/{CHECKPOINT_NAME}"
    return [str(item) for pair in values.items() for item in pair]


def _sum_parts(parts: Sequence[Part]) -> Part:
    idle_seconds = [part.idle_seconds for part in parts if part.idle_seconds is not None]
    return Part(
        "sum",
        seconds=sum(part.seconds for part in parts),
        idle_seconds=sum(idle_seconds) if idle_seconds else None,
        projected_seconds=sum(part.projected_seconds for part in parts),
        scaling="",
    )


def _format_row(part: Part) -> dict[str, str]:
    rate_text = f" of {part.steady_rate:,.2f}/s" if part.steady_rate else ""
    return {
        "Part": part.name,
        "Wall (s)": f"{part.seconds:,.1f}",
        "Device idle (s)": "" if part.idle_seconds is None else f"{part.idle_seconds:,.1f}",
        "Projected (s)": f"{part.projected_seconds:,.0f}",
        "Scaling": part.scaling + rate_text,
    }
