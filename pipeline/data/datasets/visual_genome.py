"""Visual Genome (Krishna et al. 2017): its questions on COCO's images, and its image archives."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.datasets.sources import Locator, Source, SourceFile
from vqaflow.pipeline.data.formats.vqa_json import IntegerId, parse_json
from vqaflow.pipeline.data.records import Annotations, Questions, Record
from vqaflow.pipeline.io.download import Remote

TEXT_HOST = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/"
IMAGE_HOST = "https://cs.stanford.edu/people/rak248/VG_100K_2/"
IMAGE_ARCHIVES = {"VG_100K": "images.zip", "VG_100K_2": "images2.zip"}  # by extracted directory


class GenomeImage(msgspec.Struct, gc=False):
    """An entry of image_data.json. Its id is `image_id` or `id`, depending on the version."""

    image_id: IntegerId | None = None
    id: IntegerId | None = None
    coco_id: int | None = None


class GenomePair(msgspec.Struct, gc=False):
    """A question with its answer. Its id is `qa_id` or `id`, depending on the version."""

    image_id: IntegerId
    question: str
    answer: str
    qa_id: IntegerId | None = None
    id: IntegerId = 0


class GenomeImagePairs(msgspec.Struct, gc=False):
    """An entry of question_answers.json: the question-answer pairs of one image."""

    qas: tuple[GenomePair, ...]


@dataclass(frozen=True)
class GenomePairs(Record):
    """The Q question-answer pairs whose image is also in COCO."""

    question_ids: np.ndarray  # [Q]
    coco_ids: np.ndarray  # [Q]
    questions: list[str]  # [Q]
    answers: list[str]  # [Q]

    def filter_by_images(self, image_names: Iterable[str]) -> tuple[Questions, Annotations] | None:
        """Return the pairs on the COCO images `image_names`, or None if there are none.

        Passing only training images keeps every scored image out of training.
        """
        name_by_id = {coco.parse_image_id(name): name for name in set(image_names)}
        rows = np.flatnonzero(np.isin(self.coco_ids, list(name_by_id))).tolist()
        excluded_count = len(self.questions) - len(rows)
        log.info("Visual Genome: excluded %d questions on scored or unused images", excluded_count)
        if not rows:
            return None
        questions = Questions(
            question_ids=self.question_ids[rows],
            questions=[self.questions[row] for row in rows],
            image_names=[name_by_id[coco_id] for coco_id in self.coco_ids[rows].tolist()],
        )
        answers = [self.answers[row] for row in rows]
        empty_types = [""] * len(rows)
        annotations = Annotations.from_texts(
            questions.question_ids.tolist(),
            [[answer] for answer in answers],
            majority=answers,
            answer_types=empty_types,
            question_types=empty_types,
        )
        return questions, annotations


class GenomeQuestions:
    """The `ExtraQuestions` implementation for VQA v2's training split `vg`."""

    def __init__(self, locator: Locator) -> None:
        self.files = [
            locator.locate_archived_file(name, Remote(f"{name}.zip", (f"{TEXT_HOST}{name}.zip",)))
            for name in ("image_data.json", "question_answers.json")
        ]

    def write(self, output_path: Path) -> None:
        _read_pairs(*self.files).save(output_path)

    def filter_by_images(
        self, path: Path, image_names: Iterable[str]
    ) -> tuple[Questions, Annotations] | None:
        return GenomePairs.load(path).filter_by_images(image_names)


def _read_pairs(image_file: SourceFile, pair_file: SourceFile) -> GenomePairs:
    """Parse image_data.json and question_answers.json, keeping the pairs on COCO's images."""
    coco_id_by_image = {}
    for image in parse_json(image_file.read(), list[GenomeImage], str(image_file)):
        if image.coco_id is not None and image.coco_id >= 0:
            image_id = image.id if image.image_id is None else image.image_id
            coco_id_by_image[image_id] = image.coco_id
    entries = parse_json(pair_file.read(), list[GenomeImagePairs], str(pair_file))
    pairs = [pair for entry in entries for pair in entry.qas if pair.image_id in coco_id_by_image]
    question_ids = [pair.id if pair.qa_id is None else pair.qa_id for pair in pairs]
    return GenomePairs(
        question_ids=np.array(question_ids, np.int64),
        coco_ids=np.array([coco_id_by_image[pair.image_id] for pair in pairs], np.int64),
        questions=[pair.question for pair in pairs],
        answers=[pair.answer for pair in pairs],
    )


def locate_images(locator: Locator) -> list[Source]:
    """Return both image sources. An image id does not determine which of them has the image."""
    return [
        locator.locate_images(directory_name, Remote(archive_name, (IMAGE_HOST + archive_name,)))
        for directory_name, archive_name in IMAGE_ARCHIVES.items()
    ]
