"""Parsers for GQA's question files, which also contain the answers."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

from vqaflow.pipeline.data.formats.vqa_json import FileName, Text, parse_json
from vqaflow.pipeline.data.records import MAX_ID_CHARACTERS, Annotations, Questions
from vqaflow.pipeline.errors import PipelineError

# The ids remain strings, because many have a leading zero.
GqaQuestionId = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)]


class GqaQuestionTypes(msgspec.Struct, gc=False):
    """GQA's two categorizations of a question."""

    structural: str  # the operation, such as query or verify
    semantic: str  # the subject, such as an attribute or a relation


class GqaQuestion(msgspec.Struct, gc=False, rename="camel"):
    """The fields that the records of all question files have."""

    image_id: FileName
    question: Text


class GqaAnnotatedQuestion(GqaQuestion, gc=False, rename="camel"):
    """A record of a question file with answers."""

    answer: Text
    types: GqaQuestionTypes
    is_balanced: bool = True


def parse_unlabeled_questions(data: bytes, source_name: str) -> Questions:
    """Return all questions, balanced or not. Raise `PipelineError` if `data` is invalid."""
    records = parse_json(data, dict[GqaQuestionId, GqaQuestion], source_name)
    if not records:
        raise PipelineError(f"{source_name} has no questions. Use a GQA question file.")
    return _build_questions(records)


def parse_balanced_questions(data: bytes, source_name: str) -> tuple[Questions, Annotations]:
    """Return the balanced questions, which are the only ones GQA scores, and their annotations.

    Raises:
        PipelineError: `data` is invalid, or has no balanced question.
    """
    all_records = parse_json(data, dict[GqaQuestionId, GqaAnnotatedQuestion], source_name)
    records = {key: record for key, record in all_records.items() if record.is_balanced}
    if not records:
        raise PipelineError(
            f"{source_name} has no balanced questions. Use a GQA file of balanced questions."
        )
    answers = [record.answer for record in records.values()]
    structural_types = [record.types.structural for record in records.values()]
    annotations = Annotations.from_texts(
        list(records),
        [(answer,) for answer in answers],
        majority=answers,
        answer_types=["open" if name == "query" else "binary" for name in structural_types],
        question_types=structural_types,
        semantic_types=[record.types.semantic for record in records.values()],
    )
    return _build_questions(records), annotations


def _build_questions(records: Mapping[str, GqaQuestion]) -> Questions:
    # The questions about one image share one string object, which saves memory.
    image_ids = {record.image_id for record in records.values()}
    image_names = {image_id: f"{image_id}.jpg" for image_id in image_ids}
    return Questions(
        np.array(list(records)),
        [record.question for record in records.values()],
        [image_names[record.image_id] for record in records.values()],
    )
