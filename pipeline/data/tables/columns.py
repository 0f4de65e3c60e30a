"""Resolution of the roles of a table's columns, such as image, question and answer."""

import re
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_lowercase
from typing import NamedTuple

from vqaflow.pipeline.data.tables.column_names import (
    ColumnOverrides,
    match_override,
    match_pattern,
    normalize_name,
)
from vqaflow.pipeline.errors import format_items

# For each role, patterns of normalized column names in descending order of priority.
DEFAULT_NAME_PATTERNS = {
    "image": (
        r"image",
        r"(image|img|picture|photo)s?(_?(file)?_?(path|name)?s?)"
        r"|(\w+_)?file_?names?|file(_?path)?|path",
        r"(image|img|picture|photo)_?id",
        r"(image|img)_?(base64|b64|data|url)|base64(_?image)?",
    ),
    "question": (r"question", r"questions|question_?text|query|prompt", r"text|q"),
    "answer": (
        r"answers?(_?\d+)?",
        r"(gt|correct|true|gold|multiple_choice)_?answers?|answer_?text|ground_?truth|labels?",
        r"response|target|ans|gt",
        r"completion",
        r"correct(_?(answer|choice|option))?(_?(idx|index|letter))?|answer_?(idx|index|key|letter|label)",
    ),
    "question_id": (r"question_?id|q_?id|ques_?id", r"id"),
    "conversation": (r"conversations?|messages",),
}
ID_SUFFIX = r"_?(id|uid|instance_?uid|name|number|no|code|key|idx|index)"
PERSON_PATTERN = rf"(patient|participant)({ID_SUFFIX})?"
# Without a suffix, these names can also denote a category, such as a school subject.
GROUP_CATEGORY_PATTERN = r"group|subject|person|case|study|series|session|scene|sequence"
# Candidates that `label_columns` confirms by their values, in descending order of priority.
GROUP_NAME_PATTERNS = (
    PERSON_PATTERN,
    rf"(group|subject|person){ID_SUFFIX}",
    r"subject|person",
    rf"(case|study){ID_SUFFIX}",
    rf"video({ID_SUFFIX}|_?path|_?file)?",
    rf"(series|session|scene|sequence|clip|slide|lesion){ID_SUFFIX}",
    GROUP_CATEGORY_PATTERN,
)
SPLIT_NAME_PATTERNS = (
    r"((data|dataset)_?)?split(_?name)?",
    r"\w+_split|subset|set|partition|phase|usage|fold|dataset|train_?(val_?)?test",
)
OPTION_LIST_PATTERN = r"((answer|multiple)_?)?(choices|options)|candidates|candidate_?answers"
OPTION_COLUMN = re.compile(r"(?:(option|choice|opt|op|answer|a(?=\d))_?)?([a-z]|\d{1,3})")
OPTION_LABELS = (ascii_lowercase, [*map(str, range(1000))], [*map(str, range(1, 1000))])
ANSWER_FORMAT_NAMES = ("text", "letter", "index0", "index1")
OPTIONAL_ROLES = ("question_id", "group", "split", "choices")
OVERRIDABLE_ROLES = ("image", "question", "answer", *OPTIONAL_ROLES, "answer_format")
# If a table has such a column, its numbered answer columns are probably multiple-choice options.
CORRECT_OPTION_COLUMN = re.compile(
    r"(.*_)?(correct|right|true|truth|gold|gt|label|solution|key|target)(_?(answer|option).*|_.*)?"
    r"|answer_(idx|index|id|number|letter)"
)
# This excludes answer.1, which is the name that pandas gives to a second column named answer.
FIRST_NUMBERED_ANSWER = re.compile(r"answer[ _-]?0*[01]")
COLUMNS_FLAG_EXAMPLE = "--columns image=NAME,question=NAME,answer=NAME"


class ColumnIndices(NamedTuple):
    """The index of each role's column, or None if the table has no such column."""

    image: int | None
    question: int | None
    answers: tuple[int, ...]
    question_id: int | None
    conversation: int | None
    has_explicit_ids: bool  # false for a generic `id` column, which may not identify questions
    choices: tuple[int, ...]  # one column that lists the options, or one for each option
    group_candidates: tuple[int, ...]
    split_candidates: tuple[int, ...]

    @property
    def used(self) -> list[int]:
        """The indices of all columns that have a confirmed role, in ascending order."""
        indices = {self.image, self.question, *self.answers, self.question_id, self.conversation}
        return sorted(index for index in indices.union(self.choices) if index is not None)


def parse_column_overrides(text: str) -> dict[str, str]:
    """Parse the value of --columns, such as "image=img,answer=label", into names by role.

    Raises:
        ValueError: An item is not ROLE=NAME, or its role is unknown or repeated.
    """
    overrides: dict[str, str] = {}
    for item in text.split(","):
        if not item.strip():
            continue
        role, separator, name = item.partition("=")
        role = role.strip().lower()
        if not separator or role not in OVERRIDABLE_ROLES or role in overrides:
            raise ValueError(
                f"{item.strip()!r} is invalid: write ROLE=NAME once for any of "
                f"{', '.join(OVERRIDABLE_ROLES)}"
            )
        overrides[role] = name.strip()
    if overrides.get("answer_format", "text") not in ANSWER_FORMAT_NAMES:
        raise ValueError(f"answer_format must be one of {', '.join(ANSWER_FORMAT_NAMES)}")
    return overrides


def is_header(column_names: Sequence[str], overrides: ColumnOverrides) -> bool:
    """Return whether the names include an image and a question column, even ambiguously."""
    image_indices = _find_candidates(column_names, "image", overrides)
    if not image_indices:
        return False
    question_indices = _find_candidates(column_names, "question", overrides)
    conversation_indices = _find_candidates(column_names, "conversation", overrides)
    return any(index not in image_indices for index in question_indices + conversation_indices)


def resolve_columns(column_names: Sequence[str], overrides: ColumnOverrides) -> ColumnIndices:
    """Assign columns to roles, by `overrides` first and by the default names otherwise.

    Raises:
        ValueError: Several columns match one role. A role without a column is not an error.
    """
    candidates = {
        role: _find_candidates(column_names, role, overrides) for role in DEFAULT_NAME_PATTERNS
    }
    if candidates["question"]:
        candidates["conversation"] = []
    answer_indices = candidates.pop("answer")

    index_by_role: dict[str, int] = {}
    for role, indices in candidates.items():
        if len(indices) > 1:
            names = [column_names[index] for index in indices]
            raise ValueError(
                f"the table has more than one {role} column ({format_items(names)}). Choose one, "
                f"as in --columns {role}={names[0]}"
            )
        if indices:
            index_by_role[role] = indices[0]
    if "answer" not in overrides:
        _validate_answer_columns([column_names[index] for index in answer_indices], column_names)

    id_index = index_by_role.get("question_id")
    has_explicit_ids = id_index is not None and (
        "question_id" in overrides or normalize_name(column_names[id_index]) != "id"
    )
    return ColumnIndices(
        image=index_by_role.get("image"),
        question=index_by_role.get("question"),
        answers=tuple(answer_indices),
        question_id=id_index,
        conversation=index_by_role.get("conversation"),
        has_explicit_ids=has_explicit_ids,
        choices=tuple(_find_option_columns(column_names, answer_indices, overrides)),
        group_candidates=_find_label_columns(column_names, "group", GROUP_NAME_PATTERNS, overrides),
        split_candidates=_find_label_columns(column_names, "split", SPLIT_NAME_PATTERNS, overrides),
    )


def describe_columns(column_names: Sequence[str]) -> str:
    """Return the end of an error message: the table's column names, and how to assign them."""
    names = [name.strip()[:40] for name in column_names if name.strip()]
    listing = format_items(names, 12) or "unnamed"
    return f"The table's columns are {listing}. Assign them with {COLUMNS_FLAG_EXAMPLE}"


def _validate_answer_columns(answer_names: Sequence[str], column_names: Sequence[str]) -> None:
    """Raise `ValueError` if the answer columns could be options instead of annotators' answers."""
    if len(answer_names) < 2:
        return
    correct_option_names = [
        name
        for name in column_names
        if CORRECT_OPTION_COLUMN.fullmatch(normalize_name(name)) and name not in answer_names
    ]
    unnumbered_by_key = {
        normalize_name(name): name for name in answer_names if not name.strip()[-1].isdigit()
    }
    unnumbered_names = list(unnumbered_by_key.values())
    has_first_numbered = any(
        FIRST_NUMBERED_ANSWER.fullmatch(name.strip().lower()) for name in answer_names
    )
    has_extra_unnumbered = len(unnumbered_names) > (0 if has_first_numbered else 1)
    if not correct_option_names and not has_extra_unnumbered:
        return
    ambiguous_names = [*answer_names, *correct_option_names]
    suggested_name = (correct_option_names or unnumbered_names)[0]
    numbered_names = [name for name in answer_names if name not in unnumbered_names]
    annotator_names = numbered_names or answer_names
    raise ValueError(
        f"the answer column is ambiguous among {format_items(ambiguous_names, 8)}. Choose one, as "
        f"in --columns answer={suggested_name}, or join several annotators' columns, as in "
        f"--columns answer={'+'.join(annotator_names[:3])}"
    )


def _find_candidates(
    column_names: Sequence[str], role: str, overrides: ColumnOverrides
) -> list[int]:
    """Return the indices of the columns that match the role's override or its best pattern."""
    if role in overrides:
        return match_override(overrides[role], column_names)
    names = _mask_overridden_names(column_names, overrides)
    for pattern in DEFAULT_NAME_PATTERNS[role]:
        if indices := match_pattern(pattern, names):
            return indices
    return []


def _find_label_columns(
    column_names: Sequence[str], role: str, patterns: Sequence[str], overrides: ColumnOverrides
) -> tuple[int, ...]:
    """Return the indices of the role's override, or else of all matches of any of `patterns`."""
    if role in overrides:
        return tuple(match_override(overrides[role], column_names))
    return tuple(match_pattern("|".join(patterns), _mask_overridden_names(column_names, overrides)))


def _find_option_columns(
    column_names: Sequence[str], answer_indices: Sequence[int], overrides: ColumnOverrides
) -> list[int]:
    """Return the index of a column that lists the options, or those of A, B, C... in order."""
    if "choices" in overrides:
        return match_override(overrides["choices"], column_names)
    names = _mask_overridden_names(column_names, overrides)
    index_by_label_by_prefix: dict[str, dict[str, int]] = {}
    for index, name in enumerate(map(normalize_name, names)):
        match = OPTION_COLUMN.fullmatch(name)
        if match and index not in answer_indices:
            label = match[2].lstrip("0") or "0"
            index_by_label_by_prefix.setdefault(match[1] or "", {})[label] = index
    answer_names = [normalize_name(column_names[index]) for index in answer_indices]
    if not any(name == "answer" or CORRECT_OPTION_COLUMN.fullmatch(name) for name in answer_names):
        index_by_label_by_prefix.pop("answer", None)  # they are annotators' answers
    for prefix, index_by_label in index_by_label_by_prefix.items():
        # Without a prefix, numbers are the positions of a table that has no header.
        for labels in OPTION_LABELS if prefix else [ascii_lowercase]:
            present_labels = list(takewhile(index_by_label.__contains__, labels))
            if len(present_labels) > 1:
                return [index_by_label[label] for label in present_labels]
    return match_pattern(OPTION_LIST_PATTERN, names)[:1]


def _mask_overridden_names(column_names: Sequence[str], overrides: ColumnOverrides) -> list[str]:
    """Return `column_names` with "" in place of each column that `overrides` assigns.

    The image, the question and the answer may also be the group, so a group masks nothing.
    """
    masked_indices: set[int] = set()
    for role, override in overrides.items():
        if role not in ("group", "answer_format"):
            masked_indices.update(match_override(override, column_names))
    return ["" if index in masked_indices else name for index, name in enumerate(column_names)]
