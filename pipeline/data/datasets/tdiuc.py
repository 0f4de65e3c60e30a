"""TDIUC (Kafle and Kanan 2017), on images from COCO, Visual Genome and TDIUC's archive."""

from dataclasses import replace
from functools import partial

from vqaflow.pipeline.data.datasets import coco, visual_genome
from vqaflow.pipeline.data.datasets.coco_json import CocoJsonDataset
from vqaflow.pipeline.data.datasets.image_sources import ImageSource
from vqaflow.pipeline.data.datasets.okvqa import is_okvqa_file
from vqaflow.pipeline.data.datasets.sources import LocalSource, SourceFile
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.io.download import Remote
from vqaflow.pipeline.settings.schema import DataSettings

ARCHIVE = Remote("TDIUC.zip", ("https://kushalkafle.com/data/TDIUC.zip",))
# The range of an image id identifies the image's source. Lower ids are COCO's.
TDIUC_IMAGE_IDS = range(80_000_000, 90_000_000)
GENOME_IMAGE_IDS = range(90_000_000, 100_000_000)
TDIUC_MEMBER_TEMPLATES = ("{name}", "{id}.jpg")


def _get_coco_member(name: str) -> str | None:
    """Return the image's file name in COCO, or None if it is from another source."""
    return name if coco.parse_image_id(name) < TDIUC_IMAGE_IDS.start else None


def _get_tdiuc_member(template: str, name: str) -> str | None:
    """Return the image's file name in TDIUC's archive, or None if it is from another source."""
    image_id = coco.parse_image_id(name)
    return template.format(name=name, id=image_id) if image_id in TDIUC_IMAGE_IDS else None


def _get_genome_member(name: str) -> str | None:
    """Return the image's file name in Visual Genome, or None if it is from another source."""
    image_id = coco.parse_image_id(name)
    return f"{image_id - GENOME_IMAGE_IDS.start}.jpg" if image_id in GENOME_IMAGE_IDS else None


class TdiucSettings(DataSettings, frozen=True):
    """Defaults that reproduce the MLIN paper's TDIUC experiment."""

    presets = {
        "detector": "bottom-up",
        "preset": "paper",
        "paper": {"regions": 36, "min_answer_count": 1},
    }


class Tdiuc(CocoJsonDataset):
    """The TDIUC data set, with one ground-truth answer per question."""

    Settings = TdiucSettings
    title = "TDIUC"
    splits = ("train", "val")

    def get_image_sources(self, split: str) -> list[ImageSource]:
        image_sources = []
        # TDIUC's setup script copies the images of all three sources into this directory.
        merged_directory = self.locator.find(f"Images/{coco.DIRECTORIES[split]}")
        if merged_directory:
            image_sources.append(ImageSource(LocalSource(merged_directory, self.locator.hasher)))
        coco_source = coco.locate_images(self.locator, split, ignored_path=merged_directory)
        image_sources.append(ImageSource(coco_source, _get_coco_member))
        archive = self.locator.locate_archive(ARCHIVE)
        for template in TDIUC_MEMBER_TEMPLATES:
            image_sources.append(ImageSource(archive, partial(_get_tdiuc_member, template)))
        for genome_source in visual_genome.locate_images(self.locator):
            image_sources.append(ImageSource(genome_source, _get_genome_member))
        return image_sources

    def read_annotations(self, split: str) -> Annotations:
        """Parse the split's annotations, keeping only the first answer of each question."""
        annotations = super().read_annotations(split)
        first_answers = annotations.answers[:, :1]
        return replace(annotations, answers=first_answers, majority=first_answers[:, 0])

    def _locate_file(self, name: str, file_type: str, split: str) -> SourceFile:
        return self.locator.locate_archived_file(
            name, ARCHIVE, lambda path: not is_okvqa_file(path)
        )
