"""Escapes the CSV cells that a spreadsheet would evaluate as formulas."""

import re

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
# A spreadsheet reads these as numbers: -5, +1,200.5, -.5, -1e-3 and -5%.
SIGNED_NUMBER_PATTERN = re.compile(r"[+-]([0-9]+([.,][0-9]+)*|\.[0-9]+)([eE][+-]?[0-9]+)?%?")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if `text` is a formula, or a formula that already has apostrophes."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def strip_formula_escape(cell: str) -> str:
    """Return the text for which `escape_formula` returns `cell`."""
    return cell.removeprefix("'") if _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    return text.startswith(FORMULA_PREFIXES) and not SIGNED_NUMBER_PATTERN.fullmatch(text)
