"""The JSON formats of the VQA challenge, with parsers for its questions and annotations.

Each parser takes a file's bytes, and a `source_name` that identifies the file in error messages.
"""

import codecs
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, overload

import msgspec
import numpy as np

from vqaflow.pipeline.data.records import (
    INTEGER_ID_PATTERN,
    MAX_ANSWERS,
    MAX_CHARACTERS,
    MAX_ID_CHARACTERS,
    Annotations,
    Questions,
    find_duplicates,
)
from vqaflow.pipeline.errors import PipelineError, format_items

T = TypeVar("T")
IntegerId = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
IntegerOrStringId = IntegerId | Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)]
Text = Annotated[str, msgspec.Meta(max_length=MAX_CHARACTERS)]
FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*\Z", max_length=MAX_ID_CHARACTERS)]
NOT_EMPTY = msgspec.Meta(min_length=1)


class VqaQuestion(msgspec.Struct, gc=False):
    """A record of a questions file."""

    question_id: IntegerId
    image_id: IntegerId
    question: Text


class AnnotatorAnswer(msgspec.Struct, gc=False):
    """One annotator's answer to a question."""

    answer: Text | int | float


AnnotatorAnswers = Annotated[
    tuple[AnnotatorAnswer, ...], msgspec.Meta(min_length=1, max_length=MAX_ANSWERS)
]


class VqaAnnotation(msgspec.Struct, gc=False):
    """A record of an annotations file."""

    question_id: IntegerOrStringId
    answers: AnnotatorAnswers
    question_type: str
    answer_type: str = "other"
    multiple_choice_answer: str | int | float | None = None


class VqaPrediction(msgspec.Struct, gc=False):
    """A record of a predictions file, with the keys of the VQA challenge."""

    question_id: IntegerOrStringId
    answer: Text | int | float


class GqaPrediction(VqaPrediction, rename={"question_id": "questionId", "answer": "prediction"}):
    """A record of a predictions file, with GQA's keys."""

    question_id: IntegerOrStringId
    answer: Text | int | float


class VizWizPrediction(VqaPrediction, rename={"question_id": "image"}):
    """A record of a predictions file, with VizWiz's keys."""

    question_id: IntegerOrStringId


class VqaQuestionFile(msgspec.Struct):
    """The fields of a questions file that are read."""

    questions: Annotated[list[VqaQuestion], NOT_EMPTY]


VqaAnnotationList = Annotated[list[VqaAnnotation], NOT_EMPTY]


class VqaAnnotationFile(msgspec.Struct):
    """The fields of an annotations file that are read."""

    annotations: VqaAnnotationList
    question_types: Any = None  # OK-VQA maps its numbered question types to names here


@overload
def parse_json(data: bytes, schema: type[T], source_name: str) -> T: ...
@overload
def parse_json(data: bytes, schema: Any, source_name: str) -> Any: ...
def parse_json(data: bytes, schema: Any, source_name: str) -> Any:
    """Decode `data` as the msgspec type `schema`. Raise `PipelineError` if it does not conform."""
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=schema, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PipelineError(
            f"{source_name} is not UTF-8 JSON in the expected format: {error}. Correct or replace "
            "the file."
        ) from error


def parse_questions(
    data: bytes, source_name: str, format_image_name: Callable[[int], str]
) -> Questions:
    """Parse a questions file. `format_image_name` maps an image id to its file name.

    Raises:
        PipelineError: `data` is invalid, or repeats a question id.
    """
    records = parse_json(data, VqaQuestionFile, source_name).questions
    image_ids = {record.image_id for record in records}
    name_by_id = {image_id: format_image_name(image_id) for image_id in image_ids}
    image_names = [name_by_id[record.image_id] for record in records]
    return build_questions(records, image_names, source_name)


def build_questions(
    records: Sequence[VqaQuestion], image_names: list[str], source_name: str
) -> Questions:
    """Combine `records` with one image name each. Raise `PipelineError` for a repeated id."""
    question_ids = np.array(_collect_unique_ids(records, source_name))
    return Questions(question_ids, [record.question for record in records], image_names)


def parse_annotations(data: bytes, source_name: str) -> Annotations:
    """Parse an annotations file, or a top-level array of annotations as in VQA-CP.

    Raises:
        PipelineError: `data` is invalid, or repeats a question id.
    """
    document = parse_json(data, VqaAnnotationFile | VqaAnnotationList, source_name)
    if isinstance(document, list):
        document = VqaAnnotationFile(document)
    records = document.annotations
    type_names = document.question_types if isinstance(document.question_types, dict) else {}
    answers = [tuple([str(item.answer) for item in record.answers]) for record in records]
    return Annotations.from_texts(
        _collect_unique_ids(records, source_name),
        answers,
        majority=list(map(_get_majority_answer, records, answers)),
        answer_types=[record.answer_type for record in records],
        question_types=[
            str(type_names.get(record.question_type, record.question_type)) for record in records
        ],
    )


def parse_ids(ids: list[int | str]) -> list[int | str]:
    """Return the ids as integers if each is an integer or spells one, and as strings otherwise."""
    if all(isinstance(value, int) for value in ids):
        return ids
    if all(INTEGER_ID_PATTERN.fullmatch(str(value)) for value in ids):
        return list(map(int, ids))
    return list(map(str, ids))


def _get_majority_answer(record: VqaAnnotation, answers: Sequence[str]) -> str:
    if record.multiple_choice_answer in (None, ""):
        return max(answers, key=answers.count)
    return str(record.multiple_choice_answer)


def _collect_unique_ids(
    records: Sequence[VqaQuestion | VqaAnnotation], source_name: str
) -> list[int | str]:
    ids = parse_ids([record.question_id for record in records])
    if duplicates := find_duplicates(ids):
        raise PipelineError(
            f"{source_name} repeats the question ids {format_items(duplicates)}. Make them unique."
        )
    return ids
