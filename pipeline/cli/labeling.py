"""The command `vqaflow label`."""

from argparse import Namespace
from typing import Any

from vqaflow.pipeline.cli.model_arguments import MODEL_HELP
from vqaflow.pipeline.cli.parsing import add_command
from vqaflow.pipeline.cli.training import add_training_flags, parse_training_flags
from vqaflow.pipeline.labeling import DEFAULT_PORT, UNSUPPORTED_SETTINGS
from vqaflow.pipeline.settings.fields import FIELDS
from vqaflow.pipeline.settings.tables import filter_provided


def run_label(arguments: Namespace) -> None:
    """Label a directory of images on a local page, and train on the labels.

    vqaflow label photos/
    vqaflow label photos/ --question "Is it cracked?" --question "Which part is this?"
    vqaflow label photos/ --model model.h5      # suggestions from a trained model
    vqaflow label photos/ --vlm none --epochs 20    # any other flag is a training flag
    """
    from vqaflow.pipeline.labeling.serving import label

    label(
        arguments.directory,
        arguments.question,
        model=arguments.source,
        port=arguments.port,
        open_browser=not arguments.no_browser,
        config=arguments.config,
        **filter_provided(parse_training_flags(arguments)),
    )


def add_commands(commands: Any) -> None:
    """Add `label` to the subparsers `commands`."""
    parser = add_command(commands, run_label)
    parser.usage = "%(prog)s DIRECTORY [--question TEXT] [--model MODEL] [options]"
    parser.add_argument("directory", help="the images; the label table is written there")
    parser.add_argument(
        "--question",
        action="append",
        default=[],
        metavar="TEXT",
        help="a question about each image; may be repeated; by default, the page asks",
    )
    parser.add_argument(
        "--model", dest="source", metavar="MODEL", help=f"for the first suggestions: {MODEL_HELP}"
    )
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, help=f"default {DEFAULT_PORT}; 0 for any free one"
    )
    parser.add_argument("--no-browser", action="store_true", help="do not open the page")
    omitted_names = ("model", *UNSUPPORTED_SETTINGS)
    add_training_flags(parser, {name: FIELDS[name] for name in FIELDS if name not in omitted_names})
