"""Generates VQA v2's archives at a fraction of their size, with GloVe and detector weights."""

import zipfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import synthetic_data
from benchmarks.synthetic_data import ANSWER_COUNT, IMAGE_COUNTS, QUESTION_COUNTS
from vqaflow.pipeline.data.datasets import coco

CHECKPOINT_NAME = "detector.pth"
ANSWER_LIST_NAME = "answers.txt"
GLOVE_WORD_COUNT = 400_000  # in glove.6B
GLOVE_WIDTH = 300
DISTINCT_VECTOR_COUNT = 256
MIN_SCALE = 1 / IMAGE_COUNTS["val"]  # one image


def write_dataset(directory: Path, scale: float, *, with_checkpoint: bool) -> None:
    """Write the train and val splits with `scale` times their image and question counts."""
    directory.mkdir()
    answers = "".join(f"answer-{index}\n" for index in range(ANSWER_COUNT))
    (directory / ANSWER_LIST_NAME).write_text(answers)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        futures = [pool.submit(_write_checkpoint, directory)] if with_checkpoint else []
        futures.append(pool.submit(_write_images, directory, scale))
        futures += [pool.submit(_write_text, directory, split, scale) for split in IMAGE_COUNTS]
        futures.append(pool.submit(_write_glove, directory, scale))
        for future in futures:
            future.result()


def _list_image_names(split: str, scale: float) -> list[str]:
    return synthetic_data.make_image_names(round(scale * IMAGE_COUNTS[split]), split)


def _write_checkpoint(directory: Path) -> None:
    from benchmarks.seeded_checkpoint import write_checkpoint  # imports torch

    write_checkpoint(directory / CHECKPOINT_NAME)


def _write_images(directory: Path, scale: float) -> None:
    """Write each split's zip. Pixels repeat, but no two files have the same content hash."""
    jpegs = cycle(synthetic_data.make_jpegs(round(scale * sum(IMAGE_COUNTS.values()))))
    for split in IMAGE_COUNTS:
        coco_split = coco.DIRECTORIES[split]
        with zipfile.ZipFile(directory / f"{coco_split}.zip", "w") as archive:
            for name in _list_image_names(split, scale):
                archive.writestr(f"{coco_split}/{name}", _insert_comment(next(jpegs), name))


def _insert_comment(jpeg: bytes, comment: str) -> bytes:
    """Insert a COM segment after the two-byte SOI marker. Its length field counts itself."""
    segment = b"\xff\xfe" + (2 + len(comment)).to_bytes(2) + comment.encode()
    return jpeg[:2] + segment + jpeg[2:]


def _write_text(directory: Path, split: str, scale: float) -> None:
    questions, annotations = synthetic_data.make_labeled_split(
        _list_image_names(split, scale), round(scale * QUESTION_COUNTS[split])
    )
    coco_split = coco.DIRECTORIES[split]
    with _create_archive(directory / f"v2_Questions_{split.title()}_mscoco.zip") as archive:
        member_name = f"v2_OpenEnded_mscoco_{coco_split}_questions.json"
        archive.writestr(member_name, synthetic_data.encode_questions(questions))
    with _create_archive(directory / f"v2_Annotations_{split.title()}_mscoco.zip") as archive:
        member_name = f"v2_mscoco_{coco_split}_annotations.json"
        archive.writestr(member_name, synthetic_data.encode_annotations(annotations))


def _write_glove(directory: Path, scale: float) -> None:
    """Write `scale` times glove.6B's lines, beginning with the most frequent question words."""
    vectors = np.random.default_rng(0).normal(0, 0.4, (DISTINCT_VECTOR_COUNT, GLOVE_WIDTH))
    vector_texts = cycle(" ".join(f"{value:.5f}" for value in vector) for vector in vectors)
    with (
        _create_archive(directory / "glove.6B.zip") as archive,
        archive.open("glove.6B.300d.txt", "w") as file,
    ):
        for index in range(round(scale * GLOVE_WORD_COUNT)):
            file.write(f"word{index} {next(vector_texts)}\n".encode())


def _create_archive(path: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
