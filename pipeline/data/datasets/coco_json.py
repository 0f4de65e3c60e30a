"""The base class of data sets that use VQA's JSON format and COCO's image names."""

from abc import abstractmethod
from functools import partial
from typing import ClassVar

from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.sources import SourceFile
from vqaflow.pipeline.data.formats.vqa_json import parse_annotations, parse_questions
from vqaflow.pipeline.data.records import Annotations, Questions


class CocoJsonDataset(Dataset):
    """Parses VQA's JSON files. A subclass locates the files and the images."""

    file_prefix: ClassVar[str] = ""  # precedes VQA v1's file names

    def get_question_file(self, split: str) -> SourceFile:
        name = f"{self.file_prefix}OpenEnded_mscoco_{coco.DIRECTORIES[split]}_questions.json"
        return self._locate_file(name, "Questions", split)

    def get_annotation_file(self, split: str) -> SourceFile:
        name = f"{self.file_prefix}mscoco_{coco.DIRECTORIES[split]}_annotations.json"
        return self._locate_file(name, "Annotations", split)

    def read_questions(self, split: str) -> Questions:
        file = self.get_question_file(split)
        return parse_questions(file.read(), str(file), partial(coco.format_image_name, split))

    def read_annotations(self, split: str) -> Annotations:
        file = self.get_annotation_file(split)
        return parse_annotations(file.read(), str(file))

    @abstractmethod
    def _locate_file(self, name: str, file_type: str, split: str) -> SourceFile:
        """Return the JSON file `name`, which has the "Questions" or "Annotations" of `split`."""
