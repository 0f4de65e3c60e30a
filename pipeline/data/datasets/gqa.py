"""GQA (Hudson and Manning 2019): the balanced splits, and the challenge's submission split."""

from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import SourceFile
from vqaflow.pipeline.data.formats.gqa_json import (
    parse_balanced_questions,
    parse_unlabeled_questions,
)
from vqaflow.pipeline.data.formats.vqa_json import GqaPrediction
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.settings.schema import DataSettings

HOSTS = ("https://downloads.cs.stanford.edu/nlp/data/gqa/", "https://nlp.stanford.edu/data/gqa/")
QUESTION_ARCHIVE = Remote("questions1.2.zip", tuple(f"{host}questions1.2.zip" for host in HOSTS))
IMAGE_ARCHIVE = Remote("images.zip", tuple(f"{host}images.zip" for host in HOSTS))


class GqaSettings(DataSettings, frozen=True):
    """Defaults that score testdev, because the bottom-up detector was trained on val's images."""

    presets = {
        "detector": "bottom-up",
        "preset": "paper",
        "eval_split": "testdev",
        "max_words": 32,  # the longest question has 29 words
        "paper": {"min_answer_count": 1},
    }


class Gqa(Dataset):
    """The GQA data set, with one ground-truth answer per question."""

    Settings = GqaSettings
    title = "GQA"
    splits = ("train", "val", "testdev", "submission")
    has_overlapping_images = True  # submission includes the images of val and testdev
    prediction_schema = GqaPrediction

    def has_answers(self, split: str) -> bool:
        return split != "submission"

    def get_question_file(self, split: str) -> SourceFile:
        subset = "balanced" if self.has_answers(split) else "all"
        return self.locator.locate_archived_file(
            f"{split}_{subset}_questions.json", QUESTION_ARCHIVE
        )

    def get_annotation_file(self, split: str) -> SourceFile:
        return self.get_question_file(split)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        return [ImageSource(self.locator.locate_images("images", IMAGE_ARCHIVE))]

    def read_questions(self, split: str) -> Questions:
        file = self.get_question_file(split)
        if self.has_answers(split):
            return parse_balanced_questions(file.read(), str(file))[0]
        return parse_unlabeled_questions(file.read(), str(file))

    def read_annotations(self, split: str) -> Annotations:
        file = self.get_annotation_file(split)
        return parse_balanced_questions(file.read(), str(file))[1]
