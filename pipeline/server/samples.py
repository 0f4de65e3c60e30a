"""Selects the page's example images, from a directory of images or from a run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.extract.config.base import IMAGE_SUFFIXES
from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.data.datasets.image_index import MAX_IMAGE_BYTES, ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.io.containers import list_files, read_file
from vqaflow.pipeline.io.fingerprints import hash_content

MAX_SAMPLES = 6
MAX_CANDIDATES = 50  # the number of files that are tried
MAX_QUESTIONS = 3  # for each sample


class Sample(NamedTuple):
    """The bytes of an image file, and any questions that its dataset asks about it."""

    data: bytes
    questions: list[str]


def load_directory_samples(directory: Path) -> list[Sample]:
    """Return the samples of a run directory, or the first images of any other directory.

    Raises:
        PipelineError: `directory` is not a directory, or has no readable image.
    """
    if not directory.is_dir():
        raise PipelineError(
            f"--pictures {directory} is not a directory. Pass a directory of images or of a run."
        )
    samples = load_run_samples(directory.resolve())
    if not samples:
        samples = _select_decodable(_iter_image_files(directory))
    if not samples:
        raise PipelineError(
            f"--pictures {directory} contains no readable image. Pass another directory."
        )
    return samples


def load_run_samples(run_directory: Path) -> list[Sample]:
    """Return some images of the run's evaluation split, or none if they are unavailable."""
    with suppress(*USER_ERRORS, LookupError):
        return _select_decodable(_iter_evaluation_images(run_directory))
    return []


def _iter_image_files(directory: Path) -> Iterator[Sample]:
    for name in list_files(directory):
        if Path(name).suffix.lower() in IMAGE_SUFFIXES:
            yield Sample(read_file(directory / name, MAX_IMAGE_BYTES), [])


def _iter_evaluation_images(run_directory: Path) -> Iterator[Sample]:
    """Yield images that the run made predictions for, each with its first questions."""
    work_dir = run_directory.parents[1]
    # A run is named after its scores, or after its predictions if the split has no answers.
    scores_path = work_dir / "scores" / f"{run_directory.name}.h5"
    if scores_path.exists():
        predictions_path = _find_input(work_dir, scores_path, "predictions")
    else:
        predictions_path = work_dir / "predictions" / f"{run_directory.name}.h5"
    questions = Questions.load(_find_input(work_dir, predictions_path, "questions"))
    hashes = Predictions.load(predictions_path).image_hashes
    if hashes is None:
        return
    names = questions.image_names
    _, first_rows = np.unique(hashes, return_index=True)  # ordered by hash, which varies the images
    for index in map(ImageIndex.load, sorted(work_dir.glob("images/*.h5"))):
        rows = [row for row in first_rows[:MAX_CANDIDATES] if names[row] in index.names]
        with suppress(*USER_ERRORS):
            read_image = index.make_reader()
            for row in rows:
                data = read_image(index.names.index(names[row]))
                if hash_content(data) == hashes[row]:  # another dataset may use the same name
                    question_rows = np.flatnonzero(hashes == hashes[row])[:MAX_QUESTIONS]
                    yield Sample(data, [questions.questions[i] for i in question_rows])


def _find_input(work_dir: Path, artifact_path: Path, artifact_type: str) -> Path:
    """Return the path of an artifact's input of this type, or raise `LookupError`."""
    header = read_header(artifact_path) or {}
    fingerprint = json.loads(header["inputs"])[artifact_type]
    matches = list(work_dir.glob(f"{artifact_type}/*-{fingerprint}.h5"))
    return matches[0]


def _select_decodable(candidates: Iterable[Sample]) -> list[Sample]:
    """Return the first `MAX_SAMPLES` distinct candidates that decode as images."""
    samples: dict[bytes, Sample] = {}
    for sample in islice(candidates, MAX_CANDIDATES):
        with suppress(UnreadableImageError):
            decode_image(sample.data)
            samples[sample.data] = sample
        if len(samples) == MAX_SAMPLES:
            break
    return list(samples.values())
