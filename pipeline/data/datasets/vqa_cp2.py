"""VQA-CP v2 (Agrawal et al. 2018): VQA v2's train and val, resplit to shift the answer priors."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Literal

import msgspec

from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import LocalSource, Locator, SourceFile
from vqaflow.pipeline.data.formats.vqa_json import (
    NOT_EMPTY,
    VqaQuestion,
    build_questions,
    parse_annotations,
    parse_json,
)
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.settings.schema import DataSettings

COCO_SPLITS = {coco.DIRECTORIES[split]: split for split in ("train", "val")}
FILE_TYPES = ("questions", "annotations")


class CpQuestion(VqaQuestion, gc=False):
    """A VQA question entry with the COCO directory of its image."""

    coco_split: Literal["train2014", "val2014"]


CpQuestionList = Annotated[list[CpQuestion], NOT_EMPTY]


class CpQuestionFile(msgspec.Struct):
    """The question file of some redistributed copies. The original is a top-level JSON list."""

    questions: CpQuestionList


def _format_file_name(split: str, file_type: str) -> str:
    return f"vqacp_v2_{split}_{file_type}.json"


def _get_coco_member(directory_name: str, name: str) -> str | None:
    """Return the image's file name if it belongs in the COCO directory `directory_name`."""
    return name if directory_name in name else None


class VqaCp2Settings(DataSettings, frozen=True):
    """The same defaults as VQA v2, so that its extracted features are reused."""

    presets = {"detector": "bottom-up", "preset": "paper", "eval_split": "test"}


class VqaCp2(Dataset):
    """The VQA-CP v2 data set.

    Its download host no longer exists, so its four JSON files must be in --data-dir. The COCO
    images are downloaded if they are not there.
    """

    Settings = VqaCp2Settings
    title = "VQA-CP v2"
    splits = ("train", "test")
    has_overlapping_images = True

    def __init__(self, locator: Locator, base_model_hashes: Collection[int] = ()) -> None:
        used_splits = (split for split in self.splits if split in locator.settings.splits)
        names = [
            _format_file_name(split, file_type) for split in used_splits for file_type in FILE_TYPES
        ]
        missing = [name for name in names if not locator.find(name)]
        if missing or not locator.settings.data_dir:
            raise PipelineError(
                f"{self.title} can no longer be downloaded. Set --data-dir to a directory that "
                f"contains {format_items(missing or ['its files'], 4)}."
            )
        super().__init__(locator, base_model_hashes)

    def has_answers(self, split: str) -> bool:
        return True

    def list_notes(self) -> list[str]:
        return [f"{self.title} is split by question, so an image may occur in both splits."]

    def get_question_file(self, split: str) -> SourceFile:
        return self._locate_file(_format_file_name(split, "questions"))

    def get_annotation_file(self, split: str) -> SourceFile:
        return self._locate_file(_format_file_name(split, "annotations"))

    def _locate_file(self, name: str) -> SourceFile:
        path = self.locator.find(name) or self.settings.data_dir / name
        return SourceFile(LocalSource(path.parent, self.locator.hasher), name)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        return [
            ImageSource(
                coco.locate_images(self.locator, coco_split),
                partial(_get_coco_member, directory_name),
            )
            for directory_name, coco_split in COCO_SPLITS.items()
        ]

    def read_questions(self, split: str) -> Questions:
        file = self.get_question_file(split)
        content = parse_json(file.read(), CpQuestionList | CpQuestionFile, str(file))
        rows = content if isinstance(content, list) else content.questions
        names = [coco.format_image_name(COCO_SPLITS[row.coco_split], row.image_id) for row in rows]
        return build_questions(rows, names, str(file))

    def read_annotations(self, split: str) -> Annotations:
        file = self.get_annotation_file(split)
        return parse_annotations(file.read(), str(file))
