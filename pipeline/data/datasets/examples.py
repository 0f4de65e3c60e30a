"""Convert table rows to examples: merge repeated rows, and assign question ids."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver, ResolvedImage
from vqaflow.pipeline.data.datasets.question_types import find_repeated_types, get_question_prefix
from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.data.records import (
    INTEGER_ID_PATTERN,
    MAX_ANSWERS,
    Annotations,
    Questions,
    encode_choices,
    find_duplicates,
)
from vqaflow.pipeline.data.tables.entries import TableEntry
from vqaflow.pipeline.data.tables.table import Table
from vqaflow.pipeline.errors import PipelineError, format_items

INTEGRAL_FLOAT = re.compile(
    rf"(?:{INTEGER_ID_PATTERN.pattern})\.0"
)  # pandas may write the id 7 as "7.0"
SEQUENTIAL_IDS_HINT = "or use sequential ids by passing --columns question_id="


@dataclass(slots=True)
class TableExample:
    """One question on one image, merged from all table rows that contain it."""

    id: int | str | None
    image: ResolvedImage
    question: str
    entries: list[TableEntry]  # the merged rows
    label_split: str | None = None  # "train" or "val", if only a label table answers it

    @property
    def answers(self) -> list[str]:
        """The answers of all merged rows, one per annotator."""
        return [answer for entry in self.entries for answer in entry.answers]

    @property
    def is_labeled(self) -> bool:
        return bool(self.entries[0].answers or self.answers)

    @property
    def choices(self) -> tuple[str, ...]:
        """The options, which are empty for an open question."""
        return self.entries[0].choices

    @property
    def image_hash(self) -> int:
        return self.image.content_hash

    @property
    def key(self) -> tuple[int, str]:
        """A duplicate-detection key that ignores file names, case and trailing punctuation."""
        return self.image.content_hash, fold_question(self.question)


def build_examples(
    tables: Sequence[Table], resolver: ImageResolver, example_indices: list[int] | None = None
) -> list[TableExample]:
    """Merge the rows that have the same image, question, options and explicit id into examples.

    Args:
        tables: The tables of one split.
        resolver: Resolves the tables' image cells.
        example_indices: If not None, receives the index of each row's example.

    Raises:
        PipelineError: A question has too many answers, or explicit ids are empty or not unique.
    """
    has_explicit_ids = any(table.has_explicit_ids for table in tables)
    examples: list[TableExample] = []
    index_by_key: dict[object, int] = {}
    for table in tables:
        for entry, image in zip(table.entries, resolver.resolve_table(table), strict=True):
            key = (
                image.name,
                entry.question,
                entry.choices,
                entry.id if has_explicit_ids else None,
            )
            index = index_by_key.setdefault(key, len(examples))
            if index == len(examples):
                examples.append(TableExample(entry.id, image, entry.question, []))
            example = examples[index]
            example.entries.append(entry)
            if example_indices is not None:
                example_indices.append(index)
            if max(len(example.entries), len(example.answers)) > MAX_ANSWERS:
                raise PipelineError(
                    f"{table.path}, row {entry.row}: the question has more than {MAX_ANSWERS} "
                    "answers. Remove repeated rows or answers."
                )
            if has_explicit_ids and entry.id is None:
                raise PipelineError(
                    f"{table.path}, row {entry.row}: the row has no question id. "
                    f"Add one, {SEQUENTIAL_IDS_HINT}"
                )
    _assign_ids(examples, tables, has_explicit_ids)
    return examples


def _assign_ids(
    examples: list[TableExample], tables: Sequence[Table], has_explicit_ids: bool
) -> None:
    """Convert the ids to a common type, or replace incomplete or repeated ids by indices."""
    ids = [example.id for example in examples if example.id is not None]
    if all(isinstance(id_, str) and INTEGRAL_FLOAT.fullmatch(id_) for id_ in ids):
        ids = [int(str(id_).removesuffix(".0")) for id_ in ids]
    elif any(isinstance(id_, str) for id_ in ids):
        ids = list(map(str, ids))
    duplicates = find_duplicates(ids)
    if duplicates and has_explicit_ids:
        raise PipelineError(
            f"{format_items([table.path for table in tables])}: different questions share the ids "
            f"{format_items(duplicates)}. Make the ids unique, {SEQUENTIAL_IDS_HINT}"
        )
    if duplicates or len(ids) < len(examples):
        ids = list(range(len(examples)))
    for example, id_ in zip(examples, ids, strict=True):
        example.id = id_


def build_questions(
    examples: Sequence[TableExample], get_group_key: Callable[[int], int] = int
) -> Questions:
    """Return the questions of `examples`, in the same order.

    `get_group_key` maps an image's content hash to its group's key. By default, those are equal.
    """
    hashes = [example.image_hash for example in examples]
    group_keys = list(map(get_group_key, hashes))
    return Questions(
        question_ids=np.array([example.id for example in examples]),
        questions=[example.question for example in examples],
        image_names=[example.image.name for example in examples],
        image_hashes=np.array(hashes, np.uint64),
        groups=None if group_keys == hashes else np.array(group_keys, np.uint64),
        choices=encode_choices([example.choices for example in examples]),
    )


def build_annotations(
    examples: Sequence[TableExample],
    rule: str | None,
    repeated_types: Mapping[str, str] | None = None,
) -> Annotations:
    """Return the annotations of `examples`, each of which must have an answer.

    Answer types and question types are inferred from the text. `rule` is the scoring rule.
    `repeated_types` is the result of `find_repeated_types`, by default for `examples` alone.
    """
    if repeated_types is None:
        repeated_types = find_repeated_types((e.image_hash, e.question) for e in examples)
    answers = [example.answers for example in examples]
    majority = [max(texts, key=texts.count) for texts in answers]
    annotations = Annotations.from_texts(
        build_questions(examples).question_ids.tolist(),
        answers,
        majority,
        answer_types=[_infer_answer_type(answer) for answer in majority],
        question_types=[
            repeated_types.get(example.question) or get_question_prefix(example.question)
            for example in examples
        ],
    )
    return replace(annotations, rule=rule)


def _infer_answer_type(answer: str) -> str:
    if answer.casefold() in ("yes", "no"):
        return "yes/no"
    return "number" if answer.isdecimal() else "other"
