"""Seeded images, features and questions with the shapes and sizes of VQA v2's."""

import io
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.features.writer import FeatureWriter, make_row_layout
from vqaflow.pipeline.io.iteration import iter_chunks
from vqaflow.pipeline.settings.validation import resolve_detector

QUESTION_COUNTS = {"train": 443_757, "val": 214_354}
IMAGE_COUNTS = {"train": 82_783, "val": 40_504}
QUESTIONS_PER_IMAGE = 5.4
FEATURE_WIDTH = 2048
WORD_COUNT = 15_000
ANSWER_COUNT = 3_129
ANSWER_TYPE_COUNT = 3
QUESTION_TYPE_COUNT = 65
COMMON_IMAGE_SIZES = [(640, 480), (640, 480), (640, 427), (480, 640), (500, 375), (427, 640)]
MAX_DISTINCT_IMAGES = 512  # Generating more would take longer than extracting their features.


def make_jpegs(count: int) -> list[bytes]:
    """Return up to `count` JPEG files of about 150 kB, and at most `MAX_DISTINCT_IMAGES`.

    As in COCO, half have one of a few common sizes, and half an arbitrary size.
    """
    noise = np.random.default_rng(0).normal(0, 12, (640, 640, 3)).astype(np.int16)

    def make_jpeg(index: int) -> bytes:
        rng = np.random.default_rng(index)
        short_side = int(rng.integers(320, 641))
        width, height = (640, short_side) if rng.random() < 0.7 else (short_side, 640)
        if index % 2:
            width, height = COMMON_IMAGE_SIZES[index // 2 % len(COMMON_IMAGE_SIZES)]
        colors = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8))
        pixels = np.asarray(colors.resize((width, height))) + noise[:height, :width]
        buffer = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=92)
        return buffer.getvalue()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(make_jpeg, range(min(count, MAX_DISTINCT_IMAGES))))


def write_jpegs(directory: Path, count: int) -> list[str]:
    """Write `count` JPEG files, and return their names."""
    directory.mkdir(exist_ok=True)
    names = [f"{index}.jpg" for index in range(count)]
    for name, content in zip(names, cycle(make_jpegs(count))):
        (directory / name).write_bytes(content)
    return names


def make_image_names(count: int, split: str = "train") -> list[str]:
    """Return the COCO file names of the image ids from 0 to `count` - 1."""
    return [coco.format_image_name(split, image_id) for image_id in range(count)]


def evict_from_page_cache(path: Path) -> None:
    """Drop a file from the page cache, since real features do not fit in it. Linux only."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_features(
    directory: Path, image_count: int, region_count: int, *, grids: bool, width: int = FEATURE_WIDTH
) -> Path:
    """Return the path of a random features file. A file of the same shape is reused."""
    path = directory / f"features-{image_count}-{region_count}-{grids}-{width}" / "features.h5"
    if path.exists():
        return path
    path.parent.mkdir()
    provenance = {
        "detector_settings": resolve_detector({}).model_dump_json(),
        "detector_weights": "none",
    }
    layout = make_row_layout(region_count, width, grids)
    writer = FeatureWriter.open_or_create(path, make_image_names(image_count), layout, provenance)
    shape = (16, region_count, 2, 2, width)
    distinct_rows = [
        {
            "counts": region_count,
            "image_sizes": (480, 640),
            "features": grid.mean((1, 2)),
            "grids": grid,
        }
        for grid in np.random.default_rng(0).exponential(0.6, shape).astype(np.float16)
    ]
    for rows in iter_chunks(range(image_count), 1024):
        writer.write(
            {
                row: distinct_rows[row % len(distinct_rows)] | {"image_hashes": row + 1}
                for row in rows
            }
        )
    return path


def make_labeled_split(image_names: Sequence[str], count: int) -> tuple[Questions, Annotations]:
    """Return `count` questions of 3 to 14 words with ten answers each, evenly over the images."""
    rng = np.random.default_rng(count)
    ids = np.arange(count)
    vocabulary = np.array([f"word{index}" for index in range(WORD_COUNT)], object)
    words = vocabulary[_sample_zipf(rng, WORD_COUNT, (count, 14))]
    # Every word occurs if `count` allows, so that a smaller split has the full vocabulary.
    words[:WORD_COUNT, 2] = vocabulary[:count]
    lengths = (3 + rng.poisson(3.2, count)).clip(max=14)
    texts = [" ".join(row[:length]) + "?" for row, length in zip(words, lengths, strict=True)]
    majority = _sample_zipf(rng, ANSWER_COUNT, count)
    minority = _sample_zipf(rng, 50 * ANSWER_COUNT, (count, 10))
    answers = np.where(rng.random((count, 10)) < 0.75, majority[:, None], minority)
    answer_texts = [f"answer-{index}" for index in range(50 * ANSWER_COUNT)]
    question_images = [image_names[id_ * len(image_names) // count] for id_ in range(count)]
    annotations = Annotations(
        ids, answers, majority, ids % ANSWER_TYPE_COUNT, ids % QUESTION_TYPE_COUNT, answer_texts
    )
    return Questions(ids, texts, question_images), annotations


def write_vqa_json(directory: Path, split: str, count: int) -> list[str]:
    """Write a split's questions and annotations in VQA v2's format, and return the image names."""
    image_names = make_image_names(round(count / QUESTIONS_PER_IMAGE), split)
    questions, annotations = make_labeled_split(image_names, count)
    coco_split = coco.DIRECTORIES[split]
    questions_path = directory / f"v2_OpenEnded_mscoco_{coco_split}_questions.json"
    questions_path.write_bytes(encode_questions(questions))
    annotations_path = directory / f"v2_mscoco_{coco_split}_annotations.json"
    annotations_path.write_bytes(encode_annotations(annotations))
    return image_names


def _sample_zipf(
    rng: np.random.Generator, category_count: int, shape: int | tuple[int, int]
) -> np.ndarray:
    weights = 1 / np.arange(1, category_count + 1)
    return rng.choice(category_count, shape, p=weights / weights.sum())


def encode_questions(questions: Questions) -> bytes:
    """Return the content of a VQA v2 questions file."""
    pairs = zip(questions.image_names, questions.questions, strict=True)
    rows = [
        {"question_id": id_, "image_id": coco.parse_image_id(image_name), "question": text}
        for id_, (image_name, text) in enumerate(pairs)
    ]
    return msgspec.json.encode({"questions": rows})


def encode_annotations(annotations: Annotations) -> bytes:
    """Return the content of a VQA v2 annotations file, encoded by row to bound the memory."""
    texts = np.array(annotations.texts, object)
    encoded_rows = []
    for id_, answer_codes in enumerate(annotations.answers):
        row = {
            "question_id": id_,
            "question_type": f"type {id_ % QUESTION_TYPE_COUNT}",
            "answer_type": f"type {id_ % ANSWER_TYPE_COUNT}",
            "multiple_choice_answer": texts[annotations.majority[id_]],
            "answers": [
                {"answer": answer, "answer_confidence": "yes", "answer_id": annotator}
                for annotator, answer in enumerate(texts[answer_codes])
            ],
        }
        encoded_rows.append(msgspec.json.encode(row))
    content = b",".join(encoded_rows)
    encoded_rows.clear()
    return b'{"annotations":[%b]}' % content
