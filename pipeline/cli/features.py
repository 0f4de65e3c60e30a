"""The `extract` command."""

import glob
from argparse import Namespace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cli.parsing import (
    add_command,
    add_settings,
    make_custom_flag_parser,
    parse_runtime_settings,
)
from vqaflow.pipeline.features.default_weights import choose_default_weights
from vqaflow.pipeline.features.directory import extract_folder
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS
from vqaflow.pipeline.settings.fields import FIELD_COMPONENTS
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.registry import get_component_label, get_component_name
from vqaflow.pipeline.settings.validation import resolve_detector


def extract(arguments: Namespace) -> None:
    """Write the region features of a directory of images to HDF5.

    vqaflow extract photos/ --out regions.h5
    vqaflow extract val2014/ --out val.h5 --detector bottom-up --regions adaptive --grids
    """
    flags = vars(arguments) | _parse_custom_encoder_flags(arguments)
    if arguments.detector == "bottom-up" and not arguments.detector_weights:
        pattern = glob.escape(arguments.out.name)
        flags["detector_weights"] = choose_default_weights(arguments.out.parent, pattern)
    settings = resolve_detector(flags, [arguments.out])
    image_count = extract_folder(
        arguments.images,
        arguments.out,
        settings,
        parse_runtime_settings(arguments),
        grids=arguments.grids,
        skip_bad_images=arguments.skip_bad_images,
    )
    detector = get_component_label(settings.detector)
    print(f"{arguments.out} holds {detector} regions of {image_count:,} image(s)")


def _parse_custom_encoder_flags(arguments: Namespace) -> dict[str, Any]:
    """Parse the remaining flags as a custom encoder's settings, which require loading it first."""
    parser = make_custom_flag_parser(arguments)
    if arguments.detector:
        settings_class = IMAGE_ENCODERS.get_settings_class(get_component_name(arguments.detector))
        for name in settings_class.model_fields:
            if name not in arguments:
                parser.add_argument(format_flag(name), nargs="?", const="true")
    return vars(parser.parse_args(arguments.custom_flags))


def add_commands(commands: Any) -> None:
    """Add the `extract` subcommand."""
    parser = add_command(commands, extract)
    parser.add_argument("images", type=Path, help="a directory, searched recursively, or one image")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.h5")
    parser.add_argument("--grids", action="store_true", help="also store the 2x2 grids")
    parser.add_argument(
        "--skip-bad-images", action="store_true", help="store unreadable images without regions"
    )
    encoder_fields = [
        name for name, owners in FIELD_COMPONENTS.items() if owners[0][0] is IMAGE_ENCODERS
    ]
    add_settings(parser, *encoder_fields, "device", "precision", "feature_precision", "processes")
    parser.set_defaults(custom_flags=[])
