"""OK-VQA (Marino et al. 2019): questions on COCO's images that require external knowledge."""

import re
from pathlib import Path

from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.datasets.coco_json import CocoJsonDataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.sources import SourceFile
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.settings.schema import DataSettings

HOST = "https://okvqa.allenai.org/static/data/"
SAMPLE_BYTES = 65_536  # read from the start of a file to identify its data set


def is_okvqa_file(path: Path) -> bool:
    """Return whether `path` is OK-VQA's file, and not TDIUC's or VQA v1's of the same name.

    OK-VQA's annotations have the key `raw_answer`, and its question ids are the image id with the
    digit 5 appended.
    """
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    if b'"raw_answer"' in sample:
        return True
    image_ids = re.findall(rb'"image_id"\s*:\s*"?(\d+)', sample)
    question_ids = re.findall(rb'"question_id"\s*:\s*"?(\d+)', sample)
    id_pairs = list(zip(image_ids, question_ids, strict=False))
    match_count = sum(question_id == image_id + b"5" for image_id, question_id in id_pairs)
    return match_count > len(id_pairs) / 2


class OkVqaSettings(DataSettings, frozen=True):
    """Defaults that reuse VQA v2's features, with a model that suits 9,009 training questions."""

    presets = {
        "detector": "bottom-up",
        "bottom-up": {"regions": 100},
        "paper": {"min_answer_count": 2},
    }


class OkVqa(CocoJsonDataset):
    """The OK-VQA data set. Its val split is the published test set."""

    Settings = OkVqaSettings
    title = "OK-VQA"
    splits = ("train", "val")

    def get_image_sources(self, split: str) -> list[ImageSource]:
        # TDIUC's directory has the same name as COCO's, but contains only some of its images.
        tdiuc_directory = self.locator.find(f"TDIUC/Images/{coco.DIRECTORIES[split]}")
        return [ImageSource(coco.locate_images(self.locator, split, ignored_path=tdiuc_directory))]

    def _locate_file(self, name: str, file_type: str, split: str) -> SourceFile:
        archive = Remote(f"{name}.zip", (f"{HOST}{name}.zip",))
        return self.locator.locate_archived_file(name, archive, is_okvqa_file)
