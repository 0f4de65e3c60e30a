"""The implementation of `Backend` on an exported directory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from PIL.Image import Image

from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions
from vqaflow.pipeline.features.rows import (
    get_feature_width,
    get_usable_mask,
    read_blank_flags,
    read_feature_row,
)
from vqaflow.pipeline.features.writer import FeatureRow, make_row_layout
from vqaflow.pipeline.inference.backends.base import (
    Backend,
    BatchScores,
    EncodedQuestion,
    OpenSplit,
    QuestionScores,
    split_scores,
)
from vqaflow.pipeline.inference.backends.network_batch import (
    BATCH_SIZE,
    NetworkBatch,
    iter_network_batches,
)
from vqaflow.pipeline.inference.backends.onnx.extraction import write_features
from vqaflow.pipeline.inference.backends.onnx.graphs import (
    OnnxImageEncoder,
    OnnxNetwork,
    OnnxTextEncoder,
)
from vqaflow.pipeline.inference.backends.onnx.manifest import Manifest
from vqaflow.pipeline.inference.backends.resumable_features import extract_resumably
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.uncertainty.calibration import TopClasses
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.io.iteration import iter_chunks


class OnnxBackend(Backend):
    """Loads the graphs of `directory` immediately, and runs them on the CPU."""

    def __init__(self, directory: Path, manifest: Manifest, metadata: ModelMetadata) -> None:
        self.manifest = manifest
        self.metadata = metadata
        self.min_class_confidence = manifest.min_class_confidence
        self.network_graph = OnnxNetwork(directory, manifest.attention)
        self._text_encoder = OnnxTextEncoder(directory, manifest) if manifest.text else None
        self._image_encoder = OnnxImageEncoder(directory, manifest)

    @property
    def image_size(self) -> int:
        return self.manifest.image.size

    def load_encoders(self) -> None:
        pass

    def encode_images(self, images: Sequence[Image]) -> Iterator[FeatureRow]:
        return map(self._image_encoder.encode_image, images)

    def embed_questions(self, questions: Sequence[str]) -> list[EncodedQuestion]:
        assert self._text_encoder
        return self._text_encoder.embed_questions(questions)

    def score_question(self, question: np.ndarray, features: FeatureRow) -> QuestionScores:
        return self.score_questions([question], [features])[0]

    def score_questions(
        self, questions: Sequence[np.ndarray], features: Sequence[FeatureRow]
    ) -> list[QuestionScores]:
        scores = []
        for batch in iter_network_batches(questions, features, grids=self.manifest.grids):
            _, probabilities, embeddings, attention = self.network_graph.run_batch(batch)
            scores += split_scores(probabilities, attention, embeddings, batch.region_mask)
        return scores

    def rescore_question(
        self, question: np.ndarray, features: FeatureRow, region_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        batch = NetworkBatch.from_pairs([question], [features], grids=self.manifest.grids)
        outputs = self.network_graph.run_batch(batch.repeat_with_masks(region_masks))
        return outputs.logits, outputs.probabilities

    def extract_features(self, images: ImageIndex, path: Path, *, skip_bad_images: bool) -> None:
        self._write_features(images, skip_bad_images, path, [])

    @contextmanager
    def open_features(self, images: ImageIndex, *, skip_bad_images: bool) -> Iterator[Path]:
        key = compute_fingerprint([self._get_provenance(), sorted(images.containers)])
        with extract_resumably(key, partial(self._write_features, images, skip_bad_images)) as path:
            yield path

    @contextmanager
    def open_split(
        self,
        questions: Questions,
        tokens: TokenizedQuestions,
        features_path: Path,
        embeddings_path: Path | None,
        *,
        check_detector: bool,
    ) -> Iterator[OpenSplit]:
        """Open the features. The questions are always embedded by the exported text encoder."""
        with open_hdf5(features_path) as file:
            weights_id = file.attrs["detector_weights"] if check_detector else None
            self._check_features(features_path, get_feature_width(file), weights_id)
            row_by_name = {name: row for row, name in enumerate(read_strings(file, "names"))}
            image_indices = np.array([row_by_name[name] for name in questions.image_names])
            is_usable = get_usable_mask(file["counts"][:][image_indices], [features_path])
            texts = questions.questions
            # With equal texts adjacent, each is embedded once and no embedding need be stored.
            order = sorted(np.flatnonzero(is_usable).tolist(), key=texts.__getitem__)
            yield OpenSplit(
                image_indices=image_indices,
                is_usable=is_usable,
                is_blank=read_blank_flags(file)[image_indices],
                score_batches=partial(self._score_batches, dict(file), texts, tokens, order),
            )

    def _score_batches(
        self,
        datasets: Mapping[str, h5py.Dataset],
        texts: Sequence[str],
        tokens: TokenizedQuestions,
        question_indices: Sequence[int],
        image_indices: np.ndarray,
    ) -> Iterator[BatchScores]:
        grids = self.manifest.grids
        for chunk in iter_chunks(question_indices, BATCH_SIZE):
            indices = np.array(chunk)
            if self._text_encoder:
                encoded = self.embed_questions([texts[index] for index in chunk])
                values = [question.values for question in encoded]
            else:
                padded = tokens.select_rows(indices)
                values = [ids[mask] for ids, mask in zip(padded.ids, padded.mask, strict=True)]
            rows = [read_feature_row(datasets, row, grids=grids) for row in image_indices[indices]]
            batch = NetworkBatch.from_pairs(values, rows, grids=grids)
            _, probabilities, embeddings, _ = self.network_graph.run_batch(batch)
            top = TopClasses.from_probabilities(probabilities)
            yield BatchScores(indices, top, embeddings, probabilities.copy)

    def _write_features(
        self, images: ImageIndex, skip_bad_images: bool, path: Path, reusable_paths: list[Path]
    ) -> None:
        manifest = self.manifest
        feature_width = self.metadata.sizes.feature_width
        write_features(
            images,
            path,
            reusable_paths,
            encode_image=self._image_encoder.encode_image,
            layout=make_row_layout(manifest.max_regions, feature_width, manifest.grids),
            provenance=self._get_provenance(),
            skip_bad_images=skip_bad_images,
        )

    def _get_provenance(self) -> dict[str, str]:
        """Return the attributes of a features file that identify the exported encoder."""
        return {
            "detector_settings": json.dumps(self.metadata.detector),
            "detector_weights": self.metadata.detector["weights_id"],
            "dtype": f"onnx.{self.manifest.precision}",
        }
