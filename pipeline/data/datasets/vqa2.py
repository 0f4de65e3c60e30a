"""VQA v2 (Goyal et al. 2017), on COCO's images."""

from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.datasets.coco_json import CocoJsonDataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import SourceFile
from vqaflow.pipeline.data.datasets.visual_genome import GenomeQuestions
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.settings.schema import DataSettings

HOST = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/"
SHA256 = {
    "Questions_Train": "05a64b6e2582d06d7585f5429674a9a33851878be1bff9f8668cdcf792df611e",
    "Questions_Val": "e71f6c5c3e97a51d050f28243e262b28cd0c48d11a6b4632d769d30d3f93222a",
    "Questions_Test": "982e2e687a86514b78ea83af356d151976c5e3fb4168a29ca543610574082ad7",
    "Annotations_Train": "fb101bcefe91422c543c2bb6d70af11eb3119d0ff745ae283d09acdf66250853",
    "Annotations_Val": "0caae7c8d1dafd852727f5ac046bc1efca9b72026bd6ffa34fc489f3a7b3291e",
}


def _make_remote(file_type: str, split: str) -> Remote:
    """Return the split's official archive. `file_type` is "Questions" or "Annotations"."""
    key = f"{file_type}_{split.title()}"
    name = f"v2_{key}_mscoco.zip"
    return Remote(name, (HOST + name,), (SHA256[key],))


class Vqa2Settings(DataSettings, frozen=True):
    """Defaults that reproduce the papers' VQA v2 experiments."""

    presets = {"detector": "bottom-up", "preset": "paper"}
    extra_splits = ("vg",)


class Vqa2(CocoJsonDataset):
    """Reads VQA v2 from the official zip archives, or from their extracted files."""

    Settings = Vqa2Settings
    title = "VQA v2"
    splits = ("train", "val", "test")
    file_prefix = "v2_"

    def get_extra_questions(self) -> GenomeQuestions:
        return GenomeQuestions(self.locator)

    def get_image_sources(self, split: str) -> list[ImageSource]:
        return [ImageSource(coco.locate_images(self.locator, split))]

    def _locate_file(self, name: str, file_type: str, split: str) -> SourceFile:
        return self.locator.locate_archived_file(name, _make_remote(file_type, split))
