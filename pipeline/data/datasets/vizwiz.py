"""VizWiz-VQA (Gurari et al. 2018): questions that blind people asked about their photos."""

from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import SourceFile
from vqaflow.pipeline.data.formats.vizwiz_json import VIZWIZ_RULE, parse_vizwiz
from vqaflow.pipeline.data.formats.vqa_json import VizWizPrediction
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.settings.schema import DataSettings

HOST = "https://vizwiz.cs.colorado.edu/"
SHA256 = {
    "test.zip": ("4d03f8c21823a3e4d1f501b1234e7380eb7cf2429ff0eb0281741ff1cc44f22a",),
    "VQA_test.json": ("fa113f0e90230ab4690bb41c4d74e40f7087cc7c192dd8363fa4d6bad339b7aa",),
}


def _make_remote(url_directory: str, name: str) -> Remote:
    return Remote(name, (f"{HOST}{url_directory}/{name}",), SHA256.get(name, ()))


class VizWizSettings(DataSettings, frozen=True):
    """Defaults with the preset `small`: `paper` is tuned for twenty times as many questions."""

    presets = {"detector": "siglip", "paper": {"min_answer_count": 2}}


class VizWiz(Dataset):
    """The VizWiz data set. The test split's answers were published after the challenge ended."""

    Settings = VizWizSettings
    title = "VizWiz"
    splits = ("train", "val", "test")
    rule = VIZWIZ_RULE
    prediction_schema = VizWizPrediction

    def has_answers(self, split: str) -> bool:
        return True

    def get_question_file(self, split: str) -> SourceFile:
        if split == "test":
            return self.locator.locate_file(_make_remote("VizWiz_all_answers", "VQA_test.json"))
        archive = _make_remote("VizWiz_final/vqa_data", "Annotations.zip")
        return self.locator.locate_archived_file(f"{split}.json", archive)

    def get_annotation_file(self, split: str) -> SourceFile:
        return self.get_question_file(split)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        archive = _make_remote("VizWiz_final/images", f"{split}.zip")
        return [ImageSource(self.locator.locate_images(split, archive))]

    def read_questions(self, split: str) -> Questions:
        file = self.get_question_file(split)
        return parse_vizwiz(file.read(), str(file))[0]

    def read_annotations(self, split: str) -> Annotations:
        file = self.get_annotation_file(split)
        return parse_vizwiz(file.read(), str(file))[1]
