"""A back end in plain NumPy, whose answer is the image's dominant color channel."""

from contextlib import contextmanager

import numpy as np

from vqaflow.extract.image.decoding import decode_image
from vqaflow.models.config.base import DataSizes
from vqaflow.pipeline.data.text.tokenizer import (
    encode_questions,
    get_vocabulary,
    train_word_tokenizer,
)
from vqaflow.pipeline.inference.backends.base import Backend, BatchScores, OpenSplit, QuestionScores
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.inference.uncertainty.calibration import (
    IDENTITY_WEIGHTS,
    Calibration,
    TopClasses,
    encode_answer_types,
)
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector, QuestionOodDetector

ANSWERS = ["red", "green", "blue"]
QUESTION = "What color is it?"
MAX_TOKENS = 8
LOGIT_SCALE = 8


def compute_softmax(logits):
    exponentials = np.exp(logits)
    return exponentials / exponentials.sum(-1, keepdims=True)


class NumpyBackend(Backend):
    """The two regions are the image's halves, and their features are their mean colors."""

    image_size = 2

    def __init__(self, metadata):
        self.metadata = metadata

    def load_encoders(self):
        pass

    def encode_images(self, images):
        for image in images:
            width, height = image.size
            yield {
                "counts": 2,
                "features": np.asarray(image.resize((2, 1)), np.float32)[0] / 255,
                "boxes": np.float32([[0, 0, width / 2, height], [width / 2, 0, width, height]]),
                "scores": np.zeros(2),
                "classes": np.full(2, -1),
            }

    def score_question(self, question, features):
        _, probabilities = self.rescore_question(question, features)
        attention = {"uniform": np.full(2, 0.5)}
        return QuestionScores(probabilities[0], attention, features["features"].mean(0))

    def rescore_question(self, question, features, region_masks=None):
        masks = np.ones((1, 2), np.float32) if region_masks is None else np.float32(region_masks)
        logits = LOGIT_SCALE * masks @ features["features"] / masks.sum(1, keepdims=True)
        return logits, compute_softmax(logits)

    def extract_features(self, images, path, *, skip_bad_images):
        read_image = images.make_reader()
        decoded = [decode_image(read_image(index)) for index in range(len(images.names))]
        colors = [row["features"].mean(0) for row in self.encode_images(decoded)]
        with path.open("wb") as file:
            np.savez(file, names=images.names, colors=colors)

    @contextmanager
    def open_split(self, questions, tokens, features_path, embeddings_path, *, check_detector):
        with np.load(features_path) as file:
            names = file["names"].tolist()
            colors = file["colors"]

        def score_batches(image_indices):
            for index, image_index in enumerate(image_indices):
                embeddings = colors[[image_index]]
                top = TopClasses.from_probabilities(compute_softmax(LOGIT_SCALE * embeddings))
                yield BatchScores(np.array([index]), top, embeddings)

        rows = np.array([names.index(name) for name in questions.image_names])
        yield OpenSplit(rows, np.ones(len(rows), bool), np.zeros(len(rows), bool), score_batches)


def build_numpy_predictor(examples=()):
    """Return a predictor that is sure only of `QUESTION` about a red, green or blue image."""
    tokenizer = train_word_tokenizer([QUESTION], 1)
    words = get_vocabulary(tokenizer)
    metadata = ModelMetadata(
        network={"model": "mlin"},
        sizes=DataSizes(tokens=len(words), answers=3, feature_width=3, positions=MAX_TOKENS),
        detector={"detector": "detr"},
        tokenizer=tokenizer.to_str(),
        words=words,
        answers=ANSWERS,
        examples=list(examples),
    )
    tokens = encode_questions(tokenizer, [QUESTION] * 2, MAX_TOKENS)
    uncertainty = UncertaintyEstimator(
        Calibration(np.float32(IDENTITY_WEIGHTS), encode_answer_types(ANSWERS)),
        ImageOodDetector(np.zeros(3), np.ones(3), np.eye(3), max_distance=0.3, accepts_blank=True),
        QuestionOodDetector.from_repeated_ngrams(tokens, groups=np.arange(2)),
    )
    return Predictor(NumpyBackend(metadata), uncertainty)
