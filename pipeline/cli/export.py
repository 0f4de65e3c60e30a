"""The `export` command, for models and for features files."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cli.model_arguments import WEIGHTS_HELP
from vqaflow.pipeline.cli.parsing import add_command
from vqaflow.pipeline.console import format_bytes
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.export.model_export import PRECISIONS, export_model
from vqaflow.pipeline.features.exporting import export_features
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.zero_shot.loading import is_zero_shot_source
from vqaflow.pipeline.io.hub_models import is_hub_model
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.tables import filter_provided

MODEL_FLAGS = ("precision", "model", "question_encoder", "detector_weights", "text_model")


def run_export(arguments: Namespace) -> None:
    """Export a model to ONNX, or convert a features file for other VQA code bases.

    vqaflow export model.h5 --format onnx --out exported   # answers without torch
    vqaflow export val.h5 --out feats/val2014              # a directory of OpenVQA's npz files
    vqaflow export val.h5 --out val.tsv                    # the original bottom-up TSV
    """
    options = filter_provided({name: getattr(arguments, name) for name in MODEL_FLAGS})
    source, output_path = arguments.source, arguments.out
    if arguments.format == "onnx" or (not arguments.format and _is_model(source)):
        export_model(source, output_path, **options)
        byte_count = sum(path.stat().st_size for path in output_path.iterdir())
        print(f"{output_path} holds the model as ONNX ({format_bytes(byte_count)})")
        return
    if options:
        flags = ", ".join(map(format_flag, options))
        raise PipelineError(f"{flags} applies only to a model with --format onnx. Remove it.")
    layout = arguments.format or ("tsv" if output_path.suffix == ".tsv" else "npz")
    image_count = export_features(source, output_path, layout)  # type: ignore[arg-type]
    print(f"{output_path} holds {image_count:,} image(s) as {layout}")


def _is_model(source: str) -> bool:
    if is_hub_model(source) or is_zero_shot_source(source):
        return True
    try:
        ModelMetadata.load(Path(source))
    except PipelineError:
        return False
    return True


def add_commands(commands: Any) -> None:
    """Add the `export` subcommand."""
    parser = add_command(commands, run_export)
    parser.add_argument(
        "source", help="a model.h5, or a features file from `extract` or WORK_DIR/features"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new directory or .tsv file")
    parser.add_argument(
        "--format",
        choices=["onnx", "npz", "tsv"],
        help="default: onnx for a model; for features, tsv if --out ends in .tsv, else npz",
    )
    group = parser.add_argument_group("options for a model")
    group.add_argument(
        "--precision", choices=PRECISIONS, help="default: auto, which stores SigLIP in int8"
    )
    for flag in ("--model", "--question-encoder"):
        group.add_argument(
            flag,
            metavar="FILE.py:Class",
            help="the custom class, if the model was trained with one",
        )
    for name in ("detector_weights", "text_model"):
        group.add_argument(format_flag(name), help=WEIGHTS_HELP[name])
