"""easy-VQA (Victor Zhou, MIT license): images of colored shapes, from the easy_vqa package."""

from collections.abc import Collection
from importlib.resources import files
from pathlib import Path

import numpy as np

from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import LocalSource, Locator, SourceFile
from vqaflow.pipeline.data.formats.vqa_json import parse_json
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.schema import DataSettings

DIRECTORIES = {"train": "train", "val": "test"}  # the published test split has answers


class EasyVqaSettings(DataSettings, frozen=True):
    """Defaults for images that are 64 pixels wide and contain one shape."""

    presets = {"small": {"regions": 8, "dropout": 0, "detr": {"image_size": 64}}}


class EasyVqa(Dataset):
    """Reads easy-VQA from --data-dir, or else from the installed package."""

    Settings = EasyVqaSettings
    title = "easy-VQA"
    splits = ("train", "val")

    def __init__(self, locator: Locator, base_model_hashes: Collection[int] = ()) -> None:
        root = locator.settings.data_dir or Path(str(files("easy_vqa"))) / "data"
        if not (root / "train" / "questions.json").is_file():
            raise PipelineError(
                f"{root} is not easy-VQA: it has no train/questions.json. "
                "Set --dataset to the data set that this directory contains."
            )
        self.source = LocalSource(root, locator.hasher)
        super().__init__(locator, base_model_hashes)

    def get_question_file(self, split: str) -> SourceFile:
        return SourceFile(self.source, f"{DIRECTORIES[split]}/questions.json")

    def get_annotation_file(self, split: str) -> SourceFile:
        return self.get_question_file(split)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        return [ImageSource(self.source)]

    def read_questions(self, split: str) -> Questions:
        questions, _, image_ids = zip(*self._read_rows(split), strict=True)
        names = [f"{DIRECTORIES[split]}/images/{image_id}.png" for image_id in image_ids]
        return Questions(np.arange(len(questions)), list(questions), names)

    def read_annotations(self, split: str) -> Annotations:
        questions, answers, _ = zip(*self._read_rows(split), strict=True)
        return Annotations.from_texts(
            range(len(questions)),
            [(answer,) for answer in answers],
            majority=answers,
            answer_types=["yes/no" if answer in ("yes", "no") else "other" for answer in answers],
            question_types=[" ".join(question.split()[:2]) for question in questions],
        )

    def _read_rows(self, split: str) -> list[tuple[str, str, int]]:
        """Return the split's (question, answer, image id) rows."""
        file = self.get_question_file(split)
        return parse_json(file.read(), list[tuple[str, str, int]], str(file))
