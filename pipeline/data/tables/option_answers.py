"""Conversion of multiple-choice answers, given as texts, letters or indices, to option texts.

One format applies to a whole table. It is the format under which every answer selects an option.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_uppercase

from vqaflow.pipeline.data.answers.normalization import fold_case, parse_number
from vqaflow.pipeline.data.tables.cells import RowError
from vqaflow.pipeline.data.tables.column_names import normalize_name
from vqaflow.pipeline.data.tables.entries import TableEntry
from vqaflow.pipeline.data.tables.options import IGNORE_OPTIONS_HINT, split_inline_options
from vqaflow.pipeline.errors import format_items

OPTION_PREFIX = r"(?:(?:option|choice|opt)[ _-]?|(?:the )?answer(?: is:?|:) ?)"
# The groups are the letter and any text after it, as in "B", "(b)", "option_b" and "B. green".
LETTER_ANSWER = re.compile(
    rf"{OPTION_PREFIX}?\(?([a-z])(?:[.):]+\s*(.*))?", re.IGNORECASE | re.DOTALL | re.ASCII
)
INDEX_ANSWER = re.compile(rf"{OPTION_PREFIX}?\(?(\d{{1,3}})[.)]?", re.IGNORECASE | re.ASCII)
INDEX_COLUMN = re.compile(r".*(idx|index)")
MIN_TEXT_FRACTION = 0.9
UNLABELED_INDEX = "-1"  # Hugging Face's label in a test split

Answers = list[tuple[str, ...]]  # the answers of each entry
OptionFinder = Callable[[str, Sequence[str]], str | None]  # (answer, options) -> the option


def _find_by_text(answer: str, options: Sequence[str]) -> str | None:
    if answer in options:
        return answer
    folded_answer, value = fold_case(answer), parse_number(answer)
    for option in options:
        if fold_case(option) == folded_answer:
            return option
    if value is None:
        return None
    return next((option for option in options if parse_number(option) == value), None)


def _find_by_letter(answer: str, options: Sequence[str]) -> str | None:
    """Return the option of the answer's letter. An answer without one may be an option's text."""
    match = LETTER_ANSWER.fullmatch(answer)
    if match:
        option = _get_option(options, ascii_uppercase.index(match[1].upper()))
        if option and (not match[2] or _find_by_text(match[2], [option])):
            return option
    return _find_by_text(answer, options)


def _find_by_index(answer: str, options: Sequence[str], first_index: int) -> str | None:
    index = _parse_index(answer)
    return None if index is None else _get_option(options, index - first_index)


ANSWER_FORMATS: dict[str, OptionFinder] = {
    "text": _find_by_text,
    "letter": _find_by_letter,
    "index0": partial(_find_by_index, first_index=0),
    "index1": partial(_find_by_index, first_index=1),
}


def resolve_option_answers(
    entries: Sequence[TableEntry], answer_format: str | None, column_names: Sequence[str] = ()
) -> list[TableEntry]:
    """Return `entries` with option texts as answers, and without blank or repeated options.

    Args:
        entries: A table's entries. Those without options are returned unchanged.
        answer_format: A key of `ANSWER_FORMATS`, or None to infer it.
        column_names: The names of the answer and option columns, which can imply the format.

    Raises:
        RowError: An answer selects no option, or two formats select different options.
    """
    format_names = [answer_format] if answer_format else _list_formats(entries, column_names)
    answers_by_format = {}
    failed_entries = []
    for name in format_names:
        answers = _convert_answers(entries, name)
        if len(answers) == len(entries):
            answers_by_format[name] = answers
        else:
            failed_entries.append(entries[len(answers)])
    if not answers_by_format:
        entry = max(failed_entries, key=lambda entry: entry.row)  # under the best-fitting format
        raise RowError(
            entry.row,
            f"the answer {', '.join(entry.answers)[:60]!r} does not select one of the options "
            f"({format_items([option[:30] for option in entry.choices])}) in the table's "
            "format. Correct the row, set the format with --columns "
            f"answer_format={'|'.join(ANSWER_FORMATS)}, or {IGNORE_OPTIONS_HINT}",
        )
    answers = _select_answers(entries, answers_by_format, column_names)
    return [
        entry._replace(answers=texts, choices=tuple(dict.fromkeys(filter(None, entry.choices))))
        for entry, texts in zip(entries, answers, strict=True)
    ]


def resolve_inline_options(
    entries: list[TableEntry], answer_format: str | None
) -> list[TableEntry]:
    """Move options from the questions to `choices`, unless some answer selects none of them."""
    if not any(split_inline_options(entry.question)[1] for entry in entries):
        return entries
    parts = [split_inline_options(entry.question) for entry in entries]
    split_entries = [
        entry._replace(question=question, choices=options)
        for entry, (question, options) in zip(entries, parts, strict=True)
    ]
    answer_format = answer_format or "letter"
    if len(_convert_answers(split_entries, answer_format)) < len(entries):
        return entries
    return resolve_option_answers(split_entries, answer_format)


def _list_formats(entries: Sequence[TableEntry], column_names: Sequence[str]) -> list[str]:
    """Return the formats that are possible for a table with these answer and option columns.

    If all but a few answers are option texts, those few are errors and no evidence of indices.
    """
    if any(INDEX_COLUMN.fullmatch(normalize_name(name)) for name in column_names):
        return ["index0", "index1"]
    is_text = [
        _find_by_text(entry.answers[0], entry.choices) is not None
        for entry in entries
        if entry.choices and entry.answers
    ]
    if MIN_TEXT_FRACTION * len(is_text) <= sum(is_text) < len(is_text):
        return ["text", "letter"]
    return list(ANSWER_FORMATS)


def _convert_answers(entries: Sequence[TableEntry], format_name: str) -> Answers:
    """Return the entries' answers as option texts, up to the first that selects no option."""
    find_option = ANSWER_FORMATS[format_name]
    converted: Answers = []
    for entry in entries:
        if not entry.choices:
            converted.append(entry.answers)
            continue
        options = [find_option(answer, entry.choices) for answer in entry.answers]
        is_unlabeled = entry.answers == (UNLABELED_INDEX,) and UNLABELED_INDEX not in entry.choices
        if None in options and not is_unlabeled:
            break
        converted.append(tuple(filter(None, options)))
    return converted


def _select_answers(
    entries: Sequence[TableEntry], answers_by_format: dict[str, Answers], names: Sequence[str]
) -> Answers:
    """Return the answers on which all plausible formats agree.

    If both bases fit, no index is 0 or the option count. The indices then lose to option texts,
    and otherwise follow the numbers in the column `names`, such as option_1, if there are any.
    """
    if {"index0", "index1"} <= answers_by_format.keys():
        numbers = {number for name in names for number in re.findall(r"\d+", name)}
        if "text" in answers_by_format:
            del answers_by_format["index0"], answers_by_format["index1"]
        elif "1" in numbers:
            del answers_by_format["index1" if "0" in numbers else "index0"]
    (first_name, first_answers), *alternatives = answers_by_format.items()
    for name, answers in alternatives:
        for entry, first, second in zip(entries, first_answers, answers, strict=True):
            if first != second:
                raise RowError(
                    entry.row,
                    f"the answer {', '.join(entry.answers)[:60]!r} is ambiguous, and no other row "
                    f"determines its format. Pass --columns answer_format={first_name} for "
                    f"{', '.join(first)[:60]!r}, or answer_format={name} for "
                    f"{', '.join(second)[:60]!r}",
                )
    return first_answers


def _parse_index(answer: str) -> int | None:
    match = INDEX_ANSWER.fullmatch(answer)
    value = parse_number(match[1] if match else answer)
    return int(value) if value is not None and value == int(value) else None


def _get_option(options: Sequence[str], index: int) -> str | None:
    """Return the option at `index`, or None if it is out of range or blank."""
    return options[index] or None if 0 <= index < len(options) else None
