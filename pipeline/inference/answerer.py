"""The public methods of every model that answers questions, whether it classifies or generates."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL.Image import Image

from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.data.records import MAX_CHARACTERS, Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import Metrics
from vqaflow.pipeline.evaluation.contamination import describe_vlm
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.inference.question_table import QuestionTable, TableSource
from vqaflow.pipeline.inference.reply import Reply
from vqaflow.pipeline.inference.sharing import ShareableModel
from vqaflow.pipeline.io.hdf5 import validate_text

if TYPE_CHECKING:
    from pandas import DataFrame

ImageInput = str | os.PathLike[str] | bytes | Image | np.ndarray


class AskRequest(NamedTuple):
    """The arguments of one call of `Answerer.ask`."""

    image: ImageInput
    question: str
    top: int = 5
    choices: Sequence[str] = ()


class Answerer(ShareableModel, ABC):
    """Validates questions, reads tables and scores them. A subclass computes the answers."""

    # With these, `evaluate` also reports near-duplicates and groups of the training images.
    training_groups = TrainingGroups()

    @property
    @abstractmethod
    def answers(self) -> list[str]:
        """The answer vocabulary, by class index. It is empty for a model of free text."""

    @property
    def training_images(self) -> Collection[int]:
        """The content hashes of the training images, with which `evaluate` reports overlap."""
        return ()

    @property
    def vlm_name(self) -> str | None:
        """The model's VLM, if any, with whose training data `evaluate` reports overlap."""
        return None

    def load_encoders(self) -> Self:
        """Load the pretrained weights now, so that their errors precede the first question."""
        return self

    def ask(
        self, image: ImageInput, question: str, top: int = 5, *, choices: Sequence[str] = ()
    ) -> Reply:
        """Answer one question about one image.

        Args:
            image: A path, the bytes of an image file, a Pillow image, or an array of shape
                [H, W] or [H, W, C] with the channels in RGB or RGBA order.
            question: The question's text.
            top: The maximum number of answers in the reply.
            choices: The options, one of which is the answer. The default is every class.

        Raises:
            PipelineError: The question is blank, too long or not UTF-8, or the image is corrupt.
        """
        validate_question(question)
        return self._predict_question(image, question, top, choices)

    def ask_many(self, requests: Sequence[AskRequest]) -> list[Reply]:
        """Return the reply of `ask` to each request, in order. A subclass may batch them.

        Raises:
            PipelineError: `ask` would raise it for one of the requests.
        """
        for request in requests:
            validate_question(request.question)
        return self._predict_requests(requests)

    def predict(self, table: TableSource, **options: Any) -> "DataFrame":
        """Answer every row of a table file or a DataFrame. `options` are those of `evaluate`.

        The result has the columns question_id, image, question, prediction, probability and sure.
        If the table has answers, it also has answer and correct (from 0 to 1).
        """
        frame, _ = self.predict_table(table, **options)
        return frame

    def evaluate(self, table: TableSource, **options: Any) -> Metrics:
        """Return the metrics on the rows of a table that have an answer.

        `options` are `data_dir` (the image directory; by default, the table's), `columns`, `rule`
        and `skip_bad_images`, with the meaning of the flags of those names.
        """
        _, metrics = self.predict_table(table, needs_answers=True, **options)
        assert metrics
        return metrics

    def predict_table(
        self, table: TableSource, **options: Any
    ) -> tuple["DataFrame", Metrics | None]:
        """Return the results of `predict` and `evaluate` from one pass over the table.

        The metrics cover the rows that have answers, and are None if no row has one.
        """
        rows = QuestionTable(table, **options)
        predictions = self._predict_questions(
            rows.questions, rows.index_images(), skip_bad_images=rows.skip_bad_images
        )
        frame, metrics = rows.build_results(
            predictions, self.answers, self.training_images, self.training_groups
        )
        if metrics:
            metrics |= describe_vlm(self.vlm_name, "custom", rows.questions.image_names)
        return frame, metrics

    def _predict_requests(self, requests: Sequence[AskRequest]) -> list[Reply]:
        """Answer requests whose questions `ask_many` has validated."""
        return [self._predict_question(*request) for request in requests]

    @abstractmethod
    def _predict_question(
        self, image: ImageInput, question: str, top: int, choices: Sequence[str] = ()
    ) -> Reply:
        """Return the `top` most probable answers to a question that `ask` has validated."""

    @abstractmethod
    def _predict_questions(
        self, questions: Questions, images: ImageIndex, *, skip_bad_images: bool
    ) -> Predictions:
        """Return predictions with `probabilities` and `skipped`. `images` lists each image once."""


def validate_question(question: str) -> None:
    """Raise `PipelineError` if `question` is blank, too long or not UTF-8."""
    if not question.strip() or len(question) > MAX_CHARACTERS:
        raise PipelineError(f"Ask a question of 1 to {MAX_CHARACTERS:,} characters.")
    validate_text([question])
