"""Excel number formats, which determine the text that a numeric cell displays."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal

AFFIX = r'(?:"[^"]*"|\\.|[_*].|\[[^\]<>=]*\]|[^0#?"\\_*\[/@.,Ee])*'
# The groups are the prefix, integer digits, required decimals, optional decimals and suffix.
FORMAT_SECTION = re.compile(rf"({AFFIX})(?:([#,0?]+)(?:\.(0*)([#?]*))?)?({AFFIX})")
# Quoted text, an escaped character, a currency, a color, or padding. The groups are displayed.
AFFIX_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].')
EXCEL_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)  # Python rounds half to even


def format_number(value: float, number_format: str) -> str | None:
    """Return `value` as Excel displays it in `number_format`: 007, 1.0, 50%, 1,000 or $5.00.

    Return None for an unsupported format: a fraction, an exponent, a condition or a scale.
    """
    if number_format.casefold() in ("general", "@"):
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    sections = number_format.split(";")
    section_index = _select_section(value, len(sections))
    match = FORMAT_SECTION.fullmatch(sections[section_index])
    if not match:
        return None
    prefix, integer_pattern, required_decimals, optional_decimals, suffix = match.groups("")
    if integer_pattern.endswith(","):  # displays the value in thousands
        return None

    magnitude = Decimal(f"{abs(value):.15g}")
    if "%" in AFFIX_TOKEN.sub("", prefix + suffix):
        magnitude *= 100
    max_decimals = len(required_decimals) + len(optional_decimals)
    magnitude = magnitude.quantize(Decimal(10) ** -max_decimals, context=EXCEL_ROUNDING)
    digits = _format_digits(magnitude, integer_pattern, len(required_decimals))
    # The section for negative values supplies its own sign.
    sign = "-" if value < 0 and section_index == 0 and magnitude else ""
    return (sign + _render_affix(prefix) + digits + _render_affix(suffix)).strip()


def _select_section(value: float, section_count: int) -> int:
    """Return the index of the section that applies, in the order positive;negative;zero."""
    if value < 0 and section_count > 1:
        return 1
    if value == 0 and section_count > 2:
        return 2
    return 0


def _format_digits(magnitude: Decimal, integer_pattern: str, min_decimals: int) -> str:
    if not integer_pattern:
        return ""
    text = f"{magnitude:,f}" if "," in integer_pattern else f"{magnitude:f}"
    integer_digits, _, decimals = text.partition(".")
    integer_digits = integer_digits.zfill(integer_pattern.count("0"))
    decimals = decimals.rstrip("0").ljust(min_decimals, "0")
    return f"{integer_digits}.{decimals}" if decimals else integer_digits


def _render_affix(affix: str) -> str:
    return AFFIX_TOKEN.sub(lambda match: "".join(match.groups("")), affix)
