"""Parsers for the options of a multiple-choice question.

Options keep their positions, with "" for a blank one, so that a letter or an index selects the
intended option. A `ValueError` follows the convention of `cells`.
"""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from sys import intern
from typing import Any

from vqaflow.pipeline.data.records import MAX_ANSWERS
from vqaflow.pipeline.data.tables.cells import extract_texts, normalize_numbers
from vqaflow.pipeline.data.tables.printed_lists import parse_printed_list, parse_printed_object

MAX_OPTIONS = MAX_ANSWERS
IGNORE_OPTIONS_HINT = "ignore the options with --columns choices="
SEPARATORS = ("\n", "|", ";", ", ", ",")  # in descending order of priority
LETTER_MARKER = re.compile(r"(?<!\S)(?:\(([A-Za-z])\)|([A-Z])[.):])")  # (a), A., A) or A:
PREFIXED_OPTION = re.compile(r"(?:\(([A-Za-z])\)|([A-Za-z])(?:[):]|\.\s))\s*(\S.*)", re.DOTALL)
OPTIONS_PREFIX = re.compile(r"(?<!\S)(options|choices):\s*$", re.IGNORECASE)
# A format instruction for a generative model, on the line after the options.
LETTER_INSTRUCTION = re.compile(r"\n[^\n]{0,100}\b(option|letter|answer:)[^\n]{0,100}$", re.I)


def parse_options(cells: Sequence[Any]) -> tuple[str, ...]:
    """Return the options in one cell that lists them all, or in one cell for each option."""
    items = _list_items(cells[0]) if len(cells) == 1 else cells
    if len(items) > MAX_OPTIONS:
        raise ValueError(f"it has more than {MAX_OPTIONS} options. Remove some")
    options = [_extract_option(item) for item in items]
    return tuple(map(intern, _strip_letters(options))) if any(options) else ()


def split_inline_options(question: str) -> tuple[str, tuple[str, ...]]:
    """Split "Which color? (A) red (B) blue" into the question and its options.

    Return `question` and () unless it ends with two or more options that are lettered from A.
    """
    if question.endswith("?") or not LETTER_MARKER.search(question):
        return question, ()
    instruction = LETTER_INSTRUCTION.search(question)
    has_instruction = instruction and not LETTER_MARKER.match(instruction[0].lstrip())
    text = LETTER_INSTRUCTION.sub("", question) if has_instruction else question
    prefix, options = _split_at_letters(text)
    is_separated = prefix.rstrip(" ").endswith(("?", ":", "\n"))
    stem = OPTIONS_PREFIX.sub("", prefix).strip()
    if len(options) < 2 or not (is_separated and stem and all(options)):
        return question, ()
    return stem, tuple(map(intern, options))


def _list_items(cell: Any) -> Sequence[Any]:
    """Return a cell for each option of a list, an object or a string."""
    if isinstance(cell, str):
        cell = _parse_text(cell.strip())
    if isinstance(cell, list):
        return cell
    if not isinstance(cell, dict):
        return [cell]
    if isinstance(cell.get("text"), list):  # {"label": [...], "text": [...]}
        return cell["text"]
    keys = sorted(cell, key=lambda key: (len(str(key)), str(key)))
    labels = [str(key).upper() for key in keys]
    numbers = [str(number) for number in range(len(keys) + 1)]
    if labels not in (list(ascii_uppercase[: len(keys)]), numbers[:-1], numbers[1:]):
        raise ValueError(
            "the options are an object whose keys are not consecutive letters or numbers. Write "
            f"them as a list, or {IGNORE_OPTIONS_HINT}"
        )
    return [cell[key] for key in keys]


def _parse_text(text: str) -> Any:
    """Return the list or object that `text` serializes."""
    if not text:
        return []
    if printed_list := parse_printed_list(text):
        return printed_list.items
    if (printed_object := parse_printed_object(text)) is not None:
        return printed_object
    if text[0] + text[-1] == "[]":  # the items are not quoted
        text = text[1:-1]
    prefix, options = _split_at_letters(text)
    if len(options) > 1 and not prefix:
        return options
    for separator in SEPARATORS:
        if separator in text:
            return text.split(separator)
    return [text]


def _split_at_letters(text: str) -> tuple[str, list[str]]:
    """Return the text before the marker of option A, and the text after each consecutive marker."""
    markers: list[re.Match[str]] = []
    for marker in LETTER_MARKER.finditer(text):
        index = ascii_uppercase.index((marker[1] or marker[2]).upper())
        if index == 0 and len(markers) == 1 and "\n" in text[markers[0].end() : marker.start()]:
            markers.clear()  # the first match was part of the question
        if index == len(markers):
            markers.append(marker)
    if not markers:
        return text, []
    ends = [marker.start() for marker in markers[1:]] + [len(text)]
    options = [
        text[marker.end() : end].strip().rstrip(",;| ")
        for marker, end in zip(markers, ends, strict=True)
    ]
    return text[: markers[0].start()], options


def _extract_option(item: Any) -> str:
    if isinstance(item, dict) and "text" in item:
        item = item["text"]
    try:
        texts = extract_texts(normalize_numbers(item), "option")
        if len(texts) > 1:
            raise ValueError("an option is a list. Write it as one text")
    except ValueError as error:
        raise ValueError(f"{error}, or {IGNORE_OPTIONS_HINT}") from error
    return texts[0] if texts else ""


def _strip_letters(options: list[str]) -> list[str]:
    """Remove a prefix such as "B. " from the options, if each one has that of its position."""
    stripped_options = []
    for index, option in enumerate(options):
        match = PREFIXED_OPTION.fullmatch(option)
        if option and not (
            match and ascii_uppercase.index((match[1] or match[2]).upper()) == index
        ):
            return options
        stripped_options.append(match[3] if match else "")
    return stripped_options
