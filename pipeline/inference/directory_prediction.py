"""Answers the same questions about every image of a directory, as a table to review."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pandas import DataFrame

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.datasets.image_index import ImageIndex, make_bad_images_error
from vqaflow.pipeline.data.tables.formulas import FORMULA_PREFIXES
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.directory import find_images
from vqaflow.pipeline.inference.answerer import Answerer, AskRequest, validate_question
from vqaflow.pipeline.inference.reply import Reply
from vqaflow.pipeline.io.files import StrPath

COLUMNS = ["image", "question", "answer", "probability", "sure"]


def predict_directory(
    model: Answerer,
    directory: StrPath,
    questions: str | Sequence[str],
    *,
    top: int = 1,
    skip_bad_images: bool = False,
) -> DataFrame:
    """Answer each question about each image in or below `directory`.

    Args:
        model: The result of `vqaflow.load`.
        directory: The image directory.
        questions: One question, or several.
        top: The number of answers in each row.
        skip_bad_images: Whether an unreadable image gets empty answers, not an error.

    Returns:
        A table that --dataset custom reads, with the columns image (relative to `directory`),
        question, answer, probability and sure, then prediction_2, probability_2 and so on up to
        `top`. Its `attrs["doubts"]` counts the rows for each reason to abstain.

    Raises:
        PipelineError: There is no image or question, or one of them is invalid.
    """
    questions = list(dict.fromkeys([questions] if isinstance(questions, str) else questions))
    if not questions or top < 1:
        raise PipelineError("predict_directory needs at least one question, and top of 1 or more.")
    for question in questions:
        validate_question(question)
    root, names = find_images(Path(directory).expanduser().absolute())
    # A CSV writer would add an apostrophe to a name that looks like a formula.
    names = [f"./{name}" if name.startswith(FORMULA_PREFIXES) else name for name in names]
    pairs = DataFrame(
        [(name, question) for name in names for question in questions], columns=COLUMNS[:2]
    )
    if top == 1:  # the table path is resumable, but keeps only the first answer
        results = model.predict(pairs, data_dir=root, skip_bad_images=skip_bad_images)
        results = results.rename(columns={"prediction": "answer"})[COLUMNS[2:]]
    else:
        index = ImageIndex.from_containers([(root, {name: name for name in names})])
        results = _rank_answers(model, index, questions, top, skip_bad_images)
    frame = pairs.join(results)
    frame.attrs = results.attrs
    return frame


def _rank_answers(
    model: Answerer, images: ImageIndex, questions: Sequence[str], top: int, skip_bad_images: bool
) -> DataFrame:
    """Return the `top` answers to each question about each image."""
    unreadable = images.find_unreadable()  # in advance, because this loop does not resume
    if unreadable and not skip_bad_images:
        raise make_bad_images_error(unreadable, len(images.names))
    read_image = images.make_reader()
    records: list[dict[str, Any]] = []
    doubts: Counter[str] = Counter()
    for index, name in enumerate(make_progress_bar("Predicting", "image", images.names)):
        if name in unreadable:
            records += [{"answer": "", "probability": 0.0, "sure": False}] * len(questions)
            continue
        image = read_image(index)
        for reply in model.ask_many([AskRequest(image, question, top) for question in questions]):
            records.append(_format_reply(reply))
            doubts.update(reply.doubts)
    results = DataFrame(records)
    results.attrs["doubts"] = dict(doubts)
    return results


def _format_reply(reply: Reply) -> dict[str, Any]:
    (answer, probability), *others = reply.answers
    record = {"answer": answer, "probability": round(probability, 4), "sure": reply.sure}
    # Columns named answer_2 and so on would be read as further annotators.
    for rank, (answer, probability) in enumerate(others, start=2):
        record |= {f"prediction_{rank}": answer, f"probability_{rank}": round(probability, 4)}
    return record
