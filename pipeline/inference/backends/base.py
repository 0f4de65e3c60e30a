"""The interface between `Predictor` and the runtime that executes a model.

Every argument and result is a NumPy array or a plain Python value. The shapes use A for the
answer classes, K for an image's regions, T for a question's tokens and C for channels.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.uncertainty.calibration import TopClasses


class EncodedQuestion(NamedTuple):
    """A question in the form that the network takes."""

    values: np.ndarray  # [T] token ids, or [T, C] hidden states of a frozen text model
    truncated_suffix: str  # the end of the question that exceeds the maximum length


class QuestionScores(NamedTuple):
    """The network's output for one question about one image."""

    probabilities: np.ndarray  # [A] softmax, in fp32
    attention: dict[str, np.ndarray]  # named [K] weights that sum to 1
    image_embedding: np.ndarray  # [C] the mean of the region features


def split_scores(
    probabilities: np.ndarray,
    attention: Mapping[str, np.ndarray],
    image_embeddings: np.ndarray,
    region_mask: np.ndarray,
) -> list[QuestionScores]:
    """Split batched fields of `QuestionScores` by row, without the padding of [B, K] regions."""
    return [
        QuestionScores(
            probabilities[row],
            {name: weights[row, is_valid] for name, weights in attention.items()},
            image_embeddings[row],
        )
        for row, is_valid in enumerate(region_mask)
    ]


class BatchScores(NamedTuple):
    """The network's output for B questions of a split, reduced on the device that computed it."""

    question_indices: np.ndarray  # [B] into the split
    top: TopClasses
    image_embeddings: np.ndarray  # [B, C] the means of the region features
    # Copies the [B, A] softmax to the host. It is called only if the answers are restricted.
    read_probabilities: Callable[[], np.ndarray] | None = None


class OpenSplit(NamedTuple):
    """Q questions whose image features are open for reading."""

    image_indices: np.ndarray  # [Q] rows of the features file
    is_usable: np.ndarray  # [Q] false where the image was skipped and has no regions
    is_blank: np.ndarray  # [Q] true where the image has a single color
    # Scores the usable questions, each with the image at its entry of [Q] image indices.
    score_batches: Callable[[np.ndarray], Iterator[BatchScores]]


class Backend(ABC):
    """Runs the encoders and the network of one classifier.

    Tokenization, image decoding, calibration, abstention and attribution are not part of it.
    After `load_encoders`, its methods may be called from several threads at once.
    """

    metadata: ModelMetadata
    is_calibrated = False  # whether its probabilities must not be calibrated again
    min_class_confidence = 0.0  # a region with a lower detector score is reported without a class

    @property
    @abstractmethod
    def image_size(self) -> int:
        """The image encoder's input size, in pixels."""

    @abstractmethod
    def load_encoders(self) -> None:
        """Load the image encoder and any text model, which are otherwise loaded on first use."""

    @abstractmethod
    def encode_images(self, images: Sequence[Image]) -> Iterator[FeatureRow]:
        """Yield the region features of each RGB image, in order. Their sizes may differ."""

    def embed_questions(self, questions: Sequence[str]) -> list[EncodedQuestion]:
        """Run the frozen text model. It is called only if `metadata.sizes.state_width` is set."""
        raise NotImplementedError

    @abstractmethod
    def score_question(self, question: np.ndarray, features: FeatureRow) -> QuestionScores:
        """Run the network on the `values` of an encoded question and on one image's features."""

    def score_questions(
        self, questions: Sequence[np.ndarray], features: Sequence[FeatureRow]
    ) -> list[QuestionScores]:
        """Return `score_question` for each of any number of pairs. A subclass may batch them."""
        return [self.score_question(*pair) for pair in zip(questions, features, strict=True)]

    @abstractmethod
    def rescore_question(
        self, question: np.ndarray, features: FeatureRow, region_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [N, A] logits and their softmax, for attribution.

        Each row of the [N, K] `region_masks` selects the regions to keep. Without masks, N is 1
        and every region is kept.
        """

    @abstractmethod
    def extract_features(self, images: ImageIndex, path: Path, *, skip_bad_images: bool) -> None:
        """Encode `images` into a new file at `path`, which `open_split` can read."""

    @contextmanager
    def open_features(self, images: ImageIndex, *, skip_bad_images: bool) -> Iterator[Path]:
        """Yield a temporary features file of `images`. A subclass may resume an earlier call."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "features.h5")
            self.extract_features(images, path, skip_bad_images=skip_bad_images)
            yield path

    @abstractmethod
    def open_split(
        self,
        questions: Questions,
        tokens: TokenizedQuestions,
        features_path: Path,
        embeddings_path: Path | None,
        *,
        check_detector: bool,
    ) -> AbstractContextManager[OpenSplit]:
        """Open the files from which a split is scored in batches.

        Args:
            questions: The split's questions and the names of their images.
            tokens: The same questions, tokenized.
            features_path: The features file of the images.
            embeddings_path: The frozen text model's hidden states, or None to compute them.
            check_detector: Whether to compare the file's detector weights with the model's.

        Raises:
            PipelineError: A file comes from other encoders than the model was trained with.
        """

    def _check_features(self, path: Path, width: int, weights_id: str | None) -> None:
        """Raise `PipelineError` if a file's `width`, or any `weights_id`, is not the model's."""
        source = f"The features in {path}"
        if weights_id is not None:
            self.metadata.check_detector(weights_id, source)
        self.metadata.check_feature_width(width, source)
