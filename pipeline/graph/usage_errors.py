"""One-line errors for a command line that cannot be parsed, under `vqaflow` and `luigi`."""

import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn

USAGE_EXIT_CODE = 2  # as in argparse
UNKNOWN_FLAG_PATTERN = re.compile(r"unrecognized arguments:(?: .*?)?? (--?[^\W\d][\w-]*)")


def list_flags(parser: ArgumentParser) -> list[str]:
    """Return the flags that `parser` accepts."""
    return [flag for action in parser._actions for flag in action.option_strings]


def exit_with_usage_error(command: str, flags: Iterable[str], message: str) -> NoReturn:
    """Print argparse's `message`, or for an unknown flag the nearest of `flags`, and exit."""
    hint = f"See `{command} --help`."
    if match := UNKNOWN_FLAG_PATTERN.match(message):
        message = f"unrecognized arguments: {match[1]}"
        # All flags share their leading dashes, which would make any two look similar.
        flag_by_name = {flag.lstrip("-"): flag for flag in flags}
        unknown_name = match[1].lstrip("-").lower()
        if names := get_close_matches(unknown_name, flag_by_name):
            # difflib ranks a transposition low: "modle" would give "module" rather than "model".
            anagrams = [name for name in names if sorted(name) == sorted(unknown_name)]
            hint = f"Did you mean {flag_by_name[(anagrams or names)[0]]}?"
    print(f"error: {message}. {hint}", file=sys.stderr)
    sys.exit(USAGE_EXIT_CODE)
