"""The `vqaflow` command. Each subcommand is a thin layer over a Python function."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from vqaflow.pipeline.cli import (
    evaluation,
    export,
    features,
    hub,
    inference,
    labeling,
    serve,
    training,
    workspace,
)
from vqaflow.pipeline.cli.parsing import CommandParser
from vqaflow.pipeline.console import configure_logging, log
from vqaflow.pipeline.errors import SIGINT_EXIT_CODE, USER_ERRORS
from vqaflow.pipeline.runtime.installation import require_full_install
from vqaflow.pipeline.runtime.shutdown import skip_gc_at_exit
from vqaflow.pipeline.settings.registry import clear_component_cache

SIGPIPE_EXIT_CODE = 141  # the shell's exit code for a closed pipe
LIGHT_RUNTIME_COMMANDS = ("ask", "predict", "serve")
EPILOG = """Each command's --help has examples. To start:

  # A first run, on easy-VQA
  vqaflow train

  # Your own images, with a table of image, question and answer in their directory
  vqaflow train --dataset custom --data-dir photos/
  vqaflow ask work/runs/latest/model.h5 new.jpg "What is this?"

Single stages, ablations and clusters run under Luigi: luigi --module tasks --help
"""


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all the subcommands."""
    parser = CommandParser(
        prog="vqaflow",
        description="Visual question answering, from images to a scored model.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("vqaflow"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for module in (
        training,
        labeling,
        inference,
        serve,
        features,
        export,
        hub,
        evaluation,
        workspace,
    ):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run one subcommand. A user error prints one message and exits with code 1."""
    parser = make_parser()
    arguments, unknown_arguments = parser.parse_known_args(argv)
    # A subcommand that accepts the flags of custom components parses those itself.
    if unknown_arguments and not hasattr(arguments, "custom_flags"):
        arguments.command_parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    arguments.custom_flags = unknown_arguments
    configure_logging()
    skip_gc_at_exit()
    clear_component_cache()
    try:
        if arguments.command not in LIGHT_RUNTIME_COMMANDS:
            require_full_install(f"vqaflow {arguments.command}")
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has exited
        # Python flushes the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(SIGPIPE_EXIT_CODE)
    except USER_ERRORS as error:
        log.error("error: %s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_CODE)
