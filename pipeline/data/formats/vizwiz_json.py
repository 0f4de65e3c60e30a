"""The parser for VizWiz's files. Each image has one question, whose id is the image's name."""

from dataclasses import replace

import msgspec
import numpy as np

from vqaflow.pipeline.data.formats.vqa_json import AnnotatorAnswers, FileName, Text, parse_json
from vqaflow.pipeline.data.records import Annotations, Questions, find_duplicates
from vqaflow.pipeline.errors import PipelineError, format_items

VIZWIZ_RULE = "vizwiz"  # the name of the benchmark's matching rule


class VizWizQuestion(msgspec.Struct, gc=False):
    """A record of a VizWiz file: a question with its answers."""

    image: FileName
    question: Text
    answers: AnnotatorAnswers
    answer_type: str = "other"


def parse_vizwiz(data: bytes, source_name: str) -> tuple[Questions, Annotations]:
    """Parse a split's file. VizWiz has no question types, so each question has the type "all".

    Raises:
        PipelineError: `data` is invalid, is empty, or lists an image twice.
    """
    records = parse_json(data, list[VizWizQuestion], source_name)
    if not records:
        raise PipelineError(f"{source_name} has no questions. Use a VizWiz annotation file.")
    image_names = [record.image for record in records]
    if duplicates := find_duplicates(image_names):
        raise PipelineError(
            f"{source_name} repeats the images {format_items(duplicates)}. Keep one record for "
            "each image."
        )
    answers = [[str(item.answer) for item in record.answers] for record in records]
    annotations = Annotations.from_texts(
        image_names,
        answers,
        majority=[max(texts, key=texts.count) for texts in answers],
        answer_types=[record.answer_type for record in records],
        question_types=["all"] * len(records),
    )
    question_texts = [record.question for record in records]
    questions = Questions(np.array(image_names), question_texts, image_names)
    return questions, replace(annotations, rule=VIZWIZ_RULE)
