"""Helpers that the commands' argument parsers share."""

import inspect
import textwrap
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from vqaflow.pipeline.graph.usage_errors import exit_with_usage_error, list_flags
from vqaflow.pipeline.settings.fields import FIELDS, format_help, get_choices
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.schema import RuntimeSettings
from vqaflow.pipeline.settings.tables import filter_provided
from vqaflow.pipeline.settings.validation import validate_settings


class CommandParser(ArgumentParser):
    """A parser whose errors are one line, with the nearest flag to an unknown one."""

    other_flags: Sequence[str] = ()  # the command's flags that another parser has consumed

    def error(self, message: str) -> NoReturn:
        exit_with_usage_error(self.prog, [*list_flags(self), *self.other_flags], message)


def make_custom_flag_parser(arguments: Namespace) -> ArgumentParser:
    """Return an empty parser for the `custom_flags` that a subcommand's parser has left."""
    parser = CommandParser(arguments.command_parser.prog, add_help=False)
    parser.other_flags = list_flags(arguments.command_parser)
    return parser


def add_command(commands: Any, handler: Callable[[Namespace], None]) -> ArgumentParser:
    """Add a subcommand to the subparsers `commands`, and return its parser.

    The handler `run_NAME` gives the command NAME. Its docstring is the help text: a summary, a
    blank line, then example commands.
    """
    summary, _, examples = (inspect.getdoc(handler) or "").partition("\n\n")
    parser: ArgumentParser = commands.add_parser(
        handler.__name__.removeprefix("run_"),
        help=summary,
        description=summary,
        epilog=f"examples:\n{textwrap.indent(examples, '  ')}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=handler, command_parser=parser)
    return parser


def add_settings(parser: ArgumentParser, *names: str) -> None:
    """Add a flag to `parser` for each of the settings `names`."""
    for name in names:
        field = FIELDS[name]
        parser.add_argument(
            format_flag(name), choices=get_choices(field) or None, help=format_help(name, field)
        )


def parse_runtime_settings(arguments: Namespace) -> RuntimeSettings:
    """Return the validated runtime settings among a command's parsed flags."""
    flags = {name: getattr(arguments, name, None) for name in RuntimeSettings.model_fields}
    return validate_settings(RuntimeSettings, filter_provided(flags))


def parse_positive_int(text: str) -> int:
    """Parse an argument that must be an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer of at least 1, and got {text!r}")
    return int(text)
