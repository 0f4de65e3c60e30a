"""Selects the report's example questions, and draws each model's evidence for them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.errors import USER_ERRORS
from vqaflow.pipeline.features.rows import read_feature_row
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.figure import (
    NO_EVIDENCE_NOTE,
    Panel,
    draw_attention_panels,
    draw_evidence_panel,
    resize_to_fit,
)
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.inference.reply import Reply
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.report.run_result import RunResult
from vqaflow.pipeline.settings.schema import RuntimeSettings

EXAMPLES_PER_GROUP = 2  # occlusion encodes an image up to 33 times
EVIDENCE_SIZE = 400  # the longer side, in pixels
PANEL_SIZE = 200
THUMBNAIL_SIZE = 160
ImageIndexer = Callable[[Sequence[str]], ImageIndex]  # indexes those names that are available


class ModelAnswer(NamedTuple):
    """One model's answer to an example, with its evidence."""

    answer: str
    probability: float
    sure: bool
    grade: str  # "right", "partly right", "wrong", or "" without a label
    evidence: Panel | None
    attention_panels: list[Panel]


class ReportExample(NamedTuple):
    """One example question."""

    question: str
    image_name: str
    label: str | None
    answers: list[ModelAnswer]  # one for each model


def build_examples(
    runs: Sequence[RunResult], index_images: ImageIndexer
) -> dict[str, list[ReportExample]]:
    """Return groups of examples by title. The first model's scores select them."""
    first, questions = runs[0], runs[0].questions
    is_answered = first.is_answered
    masks = {"Examples": is_answered}
    if first.accuracy is not None:
        masks = {
            f"Answered correctly by {first.name}": first.accuracy == 1,
            f"Answered incorrectly by {first.name}": (first.accuracy == 0) & is_answered,
        }
    groups = {title: _sample_rows(np.flatnonzero(mask), first) for title, mask in masks.items()}
    rows = [row for group in groups.values() for row in group]
    images = _load_images([questions.image_names[row] for row in rows], index_images)
    answers_by_model = [
        _list_answers(run, rows, images)
        if run.plan.is_zero_shot or ModelMetadata.load(run.model_path).vlm
        else _explain_answers(run, rows, images)
        for run in runs
    ]

    def build_example(row: int) -> ReportExample:
        return ReportExample(
            questions.questions[row],
            questions.image_names[row],
            first.get_label(row),
            [answers[row] for answers in answers_by_model],
        )

    return {title: [build_example(row) for row in group] for title, group in groups.items()}


def draw_thumbnails(names: Sequence[str], index_images: ImageIndexer) -> dict[str, Panel]:
    """Return a thumbnail of each of the images `names` that is available."""
    images = _load_images(names, index_images)
    return {name: Panel(name, resize_to_fit(images[name], THUMBNAIL_SIZE)) for name in images}


def _sample_rows(rows: np.ndarray, run: RunResult) -> list[int]:
    """Return a random few of `rows`, with different predictions where possible."""
    shuffled = np.random.default_rng(0).permutation(rows).tolist()
    row_by_answer = {run.predictions.answers[row]: row for row in shuffled}
    return list(dict.fromkeys([*row_by_answer.values(), *shuffled]))[:EXAMPLES_PER_GROUP]


def _load_images(names: Sequence[str], index_images: ImageIndexer) -> dict[str, Image.Image]:
    """Decode those of the images `names` that are available. With --features, none may be."""
    index = index_images(names)
    read_image = index.make_reader()
    images = {}
    for name in set(names).intersection(index.names):
        with suppress(UnreadableImageError):
            images[name] = decode_image(read_image(index.names.index(name)))
    return images


def _list_answers(
    run: RunResult, rows: Sequence[int], images: dict[str, Image.Image]
) -> dict[int, ModelAnswer]:
    """Return a model's answers without evidence, which would rerun its VLM 33 times."""
    answers = {}
    for row in rows:
        image = images.get(run.questions.image_names[row])
        panel = Panel(NO_EVIDENCE_NOTE, resize_to_fit(image, EVIDENCE_SIZE)) if image else None
        answers[row] = _make_answer(run, row, panel, [])
    return answers


def _explain_answers(
    run: RunResult, rows: Sequence[int], images: dict[str, Image.Image]
) -> dict[int, ModelAnswer]:
    settings = run.plan.settings
    predictor = Predictor.load(run.model_path, RuntimeSettings(device="cpu"), settings.components)
    # Occlusion needs the image encoder. It is unknown for imported features, and a report must
    # not trigger a download.
    has_encoder = not (settings.data.features or settings.detector.weights_urls)
    answers = {}
    assert run.features_path
    with open_hdf5(run.features_path) as file:
        names = read_strings(file, "names")
        for row in rows:
            name = run.questions.image_names[row]
            index = names.index(name)
            features = read_feature_row(file, index)
            image, features = _align_boxes(images.get(name), features)
            reply = predictor.answer_from_features(
                run.questions.questions[row],
                image,
                features,
                1,
                allow_occlusion=has_encoder and name in images,
            )
            panels = draw_attention_panels(reply, PANEL_SIZE)
            answers[row] = _make_answer(run, row, _draw_evidence(reply), panels)
    return answers


def _make_answer(
    run: RunResult, row: int, evidence: Panel | None, attention_panels: list[Panel]
) -> ModelAnswer:
    return ModelAnswer(
        answer=run.predictions.answers[row],
        probability=float(run.probabilities[row]),
        sure=bool(run.predictions.is_sure[row]),
        grade="" if run.accuracy is None else _format_grade(run.accuracy[row]),
        evidence=evidence,
        attention_panels=attention_panels,
    )


def _format_grade(accuracy: float) -> str:
    if accuracy == 0:
        return "wrong"
    return "right" if accuracy == 1 else "partly right"


def _draw_evidence(reply: Reply) -> Panel:
    """Draw the evidence, by masking regions if the encoder's weights can no longer be loaded."""
    with suppress(*USER_ERRORS):
        return draw_evidence_panel(reply, EVIDENCE_SIZE)
    return draw_evidence_panel(reply.copy_without_occlusion(), EVIDENCE_SIZE)


def _align_boxes(image: Image.Image | None, features: FeatureRow) -> tuple[Image.Image, FeatureRow]:
    """Scale the boxes to `image`, or to a gray placeholder if it is None.

    Imported features may have been extracted from a copy of another size.
    """
    stored_size = features["image_sizes"][::-1]
    if image is None:
        size = (PANEL_SIZE * stored_size / stored_size.max() + 1).astype(int).tolist()
        image = Image.new("RGB", size, "silver")
    return image, {**features, "boxes": features["boxes"] * np.tile(image.size / stored_size, 2)}
