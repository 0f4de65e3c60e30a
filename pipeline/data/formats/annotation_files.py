"""Detection of an annotation file's format (VQA, VQA-CP, GQA or VizWiz) from its content."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from vqaflow.pipeline.data.formats.gqa_json import parse_balanced_questions
from vqaflow.pipeline.data.formats.vizwiz_json import parse_vizwiz
from vqaflow.pipeline.data.formats.vqa_json import parse_annotations, parse_json
from vqaflow.pipeline.data.records import Annotations

GQA_KEY = b'"imageId"'
GQA_KEY_SEARCH_BYTES = 65_536


class ParsedAnnotations(NamedTuple):
    """The content of an annotation file that scoring needs."""

    annotations: Annotations
    image_keys: np.ndarray | None  # [Q], equal for questions about the same image
    # Whether the benchmark's official scorer ignores predictions for unannotated questions.
    allows_extra_predictions: bool = False


class _RecordKeys(msgspec.Struct, gc=False):
    """The fields of a record that identify its format and its image."""

    image_id: Any = None
    image: Any = None
    question_id: Any = None


class _TopLevelObject(msgspec.Struct):
    annotations: list[_RecordKeys] | None = None


def parse_annotation_file(data: bytes, source_name: str) -> ParsedAnnotations:
    """Parse `data` in whichever supported format it has.

    Raises:
        PipelineError: The content is invalid. The message starts with `source_name`.
    """
    document = parse_json(data, _TopLevelObject | list[_RecordKeys], source_name)
    records = document if isinstance(document, list) else document.annotations
    if records is None and GQA_KEY in data[:GQA_KEY_SEARCH_BYTES]:
        questions, annotations = parse_balanced_questions(data, source_name)
        return ParsedAnnotations(annotations, questions.image_keys, allows_extra_predictions=True)
    if isinstance(document, list) and _is_vizwiz(document):
        questions, annotations = parse_vizwiz(data, source_name)
        return ParsedAnnotations(annotations, questions.image_keys)
    annotations = parse_annotations(data, source_name)
    image_ids = [record.image_id for record in records or ()]
    if None in image_ids:
        return ParsedAnnotations(annotations, None)
    return ParsedAnnotations(annotations, np.array(list(map(str, image_ids))))


def _is_vizwiz(records: list[_RecordKeys]) -> bool:
    """Return whether the first record has an image name but no question id."""
    return bool(records and records[0].image and records[0].question_id is None)
