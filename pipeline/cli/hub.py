"""The command that shares a model: push."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cli.parsing import add_command


def run_push(arguments: Namespace) -> None:
    """Upload a model to the Hugging Face Hub with a model card, privately by default.

    vqaflow push work/runs/latest/model.h5 OWNER/NAME       # then: vqaflow ask hf://OWNER/NAME ...
    vqaflow push exported/ OWNER/NAME --run work/runs/latest --public
    """
    from vqaflow.pipeline.hub.pushing import push

    name = push(
        arguments.source,
        arguments.repository,
        run=arguments.run_directory,
        public=arguments.public,
        yes=arguments.yes,
    )
    print(name)


def add_commands(commands: Any) -> None:
    """Add the subcommand push to an argparse subparsers action."""
    parser = add_command(commands, run_push)
    parser.add_argument("source", metavar="model", help="a model.h5 or an exported directory")
    parser.add_argument("repository", metavar="OWNER/NAME")
    parser.add_argument(
        "--run",
        dest="run_directory",
        type=Path,
        metavar="DIRECTORY",
        help="the run whose scores the card shows; default: the model's directory",
    )
    parser.add_argument("--public", action="store_true", help="allow anyone to download it")
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")
