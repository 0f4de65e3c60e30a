"""The back end that runs a model in torch."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from vqaflow.extract.image.base import MIN_CONFIDENCE
from vqaflow.models.base import VqaModel
from vqaflow.models.layers import Padded
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.loading.loader import BatchLoader, make_network_inputs
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions
from vqaflow.pipeline.features.extraction import Extraction
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore, write_text_embeddings
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.backends.base import (
    Backend,
    BatchScores,
    EncodedQuestion,
    OpenSplit,
    QuestionScores,
    split_scores,
)
from vqaflow.pipeline.inference.backends.network_batch import NetworkBatch, iter_network_batches
from vqaflow.pipeline.inference.backends.resumable_features import extract_resumably
from vqaflow.pipeline.inference.backends.torch_encoders import ModelEncoders
from vqaflow.pipeline.inference.backends.torch_network import NetworkRunner, pool_image_features
from vqaflow.pipeline.inference.model_file import ComponentOverrides, ModelMetadata
from vqaflow.pipeline.inference.uncertainty.calibration import TopClasses
from vqaflow.pipeline.io.files import get_user_cache_directory
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.settings.schema import RuntimeSettings

NetworkInputs = tuple[Padded, Padded, Tensor]  # regions, tokens and boxes


class TorchBackend(Backend):
    """Runs `network` and the encoders that `metadata` names on the device of `runtime`."""

    min_class_confidence = MIN_CONFIDENCE

    def __init__(
        self,
        network: VqaModel,
        metadata: ModelMetadata,
        runtime: RuntimeSettings,
        overrides: ComponentOverrides | None = None,
    ) -> None:
        self.metadata = metadata
        self.runtime = runtime
        self.runner = NetworkRunner(network, runtime)
        self.network = self.runner.network
        self._needs_grids = network.settings.needs_grids
        self.encoders = ModelEncoders(
            metadata, network.settings, self.runner.device, overrides or {}
        )

    @property
    def image_size(self) -> int:
        return self.encoders.image_settings.image_size

    def load_encoders(self) -> None:
        _ = self.encoders.image_encoder, self.encoders.text_model

    def encode_images(self, images: Sequence[Image]) -> Iterator[FeatureRow]:
        return self.encoders.encode_images(images)

    def embed_questions(self, questions: Sequence[str]) -> list[EncodedQuestion]:
        return self.encoders.embed_questions(questions)

    def score_question(self, question: np.ndarray, features: FeatureRow) -> QuestionScores:
        return self.score_questions([question], [features])[0]

    def score_questions(
        self, questions: Sequence[np.ndarray], features: Sequence[FeatureRow]
    ) -> list[QuestionScores]:
        scores = []
        for batch in iter_network_batches(questions, features, grids=self._needs_grids):
            inputs = self._convert_batch(batch)
            with self.runner.forward_lock, self.runner.use_inference_mode():
                logits, attention = self.network.attention(*inputs)
                logits = self._postprocess_logits(logits, inputs)
            scores += split_scores(
                logits.softmax(-1).cpu().numpy(),
                {name: weights.cpu().numpy() for name, weights in attention.items()},
                pool_image_features(inputs[0]).numpy(),
                batch.region_mask,
            )
        return scores

    def rescore_question(
        self, question: np.ndarray, features: FeatureRow, region_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        batch = NetworkBatch.from_pairs([question], [features], grids=self._needs_grids)
        inputs = self._convert_batch(batch.repeat_with_masks(region_masks))
        with self.runner.forward_lock, self.runner.use_inference_mode():
            logits = self._postprocess_logits(self.network(*inputs), inputs)
        return logits.cpu().numpy(), logits.softmax(-1).cpu().numpy()

    def extract_features(self, images: ImageIndex, path: Path, *, skip_bad_images: bool) -> None:
        self._write_features(images, skip_bad_images, path, [])

    @contextmanager
    def open_features(self, images: ImageIndex, *, skip_bad_images: bool) -> Iterator[Path]:
        self.load_encoders()  # an error here leaves no attempt behind
        key = compute_fingerprint([self.metadata.detector, sorted(images.containers)])
        with extract_resumably(key, partial(self._write_features, images, skip_bad_images)) as path:
            yield path

    def _write_features(
        self, images: ImageIndex, skip_bad_images: bool, path: Path, reusable: list[Path]
    ) -> None:
        extraction = Extraction(
            images,
            self.encoders.image_settings,
            self.runtime,
            self._needs_grids,
            get_user_cache_directory(),
            reusable=reusable,
            skip_bad_images=skip_bad_images,
        )
        extraction.encode_in_process(path, self.encoders.image_encoder, create=True)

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
        with ExitStack() as stack:
            store = stack.enter_context(FeatureStore([features_path], grids=self._needs_grids))
            weights_id = store.weights_id if check_detector else None
            self._check_features(features_path, store.feature_width, weights_id)
            if self.metadata.sizes.state_width:
                texts = self._open_embeddings(
                    questions.questions, embeddings_path, features_path, stack
                )
            else:
                texts = QuestionInputs.from_tokens(tokens)
            image_indices = store.find_rows(questions.image_names)
            is_usable = store.get_usable_mask(image_indices)
            yield OpenSplit(
                image_indices=image_indices,
                is_usable=is_usable,
                is_blank=store.blank[image_indices],
                score_batches=partial(self._score_batches, store, texts, np.flatnonzero(is_usable)),
            )

    def _postprocess_logits(self, logits: Tensor, inputs: NetworkInputs) -> Tensor:
        """Return the final [B, A] fp32 logits, given the network's `logits` for `inputs`."""
        return logits.float()

    def _score_batches(
        self,
        store: FeatureStore,
        texts: QuestionInputs,
        question_indices: np.ndarray,
        image_indices: np.ndarray,
    ) -> Iterator[BatchScores]:
        loader = BatchLoader(store, image_indices, texts, self.runner.device, self.runner.dtype)
        for batch, logits in self.runner.iter_logits(loader, question_indices):
            probabilities = self._postprocess_logits(logits, batch.inputs).softmax(-1)
            top_probabilities, classes = probabilities.max(1)
            entropies = torch.special.entr(probabilities).sum(1)
            top = TopClasses(
                classes.cpu().numpy(), top_probabilities.cpu().numpy(), entropies.cpu().numpy()
            )
            embeddings = pool_image_features(batch.regions).numpy()
            read_probabilities = partial(probabilities.numpy, force=True)
            yield BatchScores(batch.questions.cpu().numpy(), top, embeddings, read_probabilities)

    def _open_embeddings(
        self, questions: list[str], path: Path | None, features_path: Path, stack: ExitStack
    ) -> QuestionInputs:
        """Open the hidden states at `path`, or compute them into a temporary file if it is None."""
        if path is None:
            text_model = self.encoders.text_model
            assert text_model
            # Inside a resumable attempt, the next call removes what a killed process has left.
            parent = features_path.parent if features_path.parent.suffix == ".partial" else None
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)), "states.h5")
            write_text_embeddings(path, text_model, questions, self.metadata.sizes.positions)
        store = stack.enter_context(TextEmbeddingStore(path))
        self.metadata.check_text_model(store.weights_id)
        return QuestionInputs.from_embeddings(store, questions)

    def _convert_batch(self, batch: NetworkBatch) -> NetworkInputs:
        """Return `batch` as the network's arguments, on its device."""
        regions, region_mask, tokens, token_mask, boxes = (
            torch.tensor(array, device=self.runner.device) for array in batch
        )
        return make_network_inputs(
            regions, region_mask, tokens, token_mask, boxes, self.runner.dtype
        )
