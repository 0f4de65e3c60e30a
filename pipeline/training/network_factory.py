"""Builds the initial networks of one training job, and the validators that score them."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore, make_answer_prompts
from vqaflow.pipeline.inference.backends.torch_network import NetworkRunner, restore_network
from vqaflow.pipeline.inference.model_file import ModelMetadata, load_attributes, load_model
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.initialization import expand_model, initialize_model
from vqaflow.pipeline.training.optimizer import group_parameters
from vqaflow.pipeline.training.question_split import Holdout
from vqaflow.pipeline.training.statistics import fit_answer_statistics, fit_input_statistics
from vqaflow.pipeline.training.validation import Validator


class SourceModel(NamedTuple):
    """The trained model that --from-model names."""

    network: VqaModel
    metadata: ModelMetadata
    uncertainty: UncertaintyEstimator | None
    validation_accuracy: float  # from 0 to 1; 0 if it had no validation set


@dataclass(frozen=True)
class NetworkFactory:
    """The open inputs of a training job."""

    settings: Settings
    data: TrainingSet
    loader: BatchLoader  # of all questions of `data`
    question_embeddings: TextEmbeddingStore | None
    answer_embeddings_path: Path | None

    @cached_property
    def base(self) -> SourceModel | None:
        """Any --from-model, checked to have been trained with this run's encoders."""
        if not self.settings.training.from_model:
            return None
        stored = load_model(self.settings.training.from_model)
        network = restore_network(stored, self.settings.components)
        stored.metadata.check_detector(self.loader.store.weights_id, "The features")
        stored.metadata.check_feature_width(self.loader.store.feature_width, "The features")
        if self.question_embeddings:
            stored.metadata.check_text_model(self.question_embeddings.weights_id)
        accuracy = float(load_attributes(stored.path).get("held_out_accuracy", 0))
        return SourceModel(network, stored.metadata, stored.uncertainty, accuracy)

    @cached_property
    def image_hashes(self) -> np.ndarray:
        """The [Q] hashes of the questions' images."""
        return self.loader.store.hashes[self.loader.image_indices]

    @cached_property
    def is_known_to_base(self) -> np.ndarray:
        """The [Q] mask of the questions whose image `base` was trained on."""
        base_hashes = np.array(self.base.metadata.training_images if self.base else (), np.uint64)
        return np.isin(self.image_hashes, base_hashes)

    def exclude_labels(self, holdout: Holdout) -> "NetworkFactory":
        """Return the factory of a network that must learn nothing of `holdout`'s labels."""
        data = self.data.exclude_labels(holdout.held_out)
        return self if data is self.data else replace(self, data=data)

    def build_network(self, question_indices: np.ndarray) -> VqaModel:
        """Build the initial network on the device, with statistics of `question_indices` only."""
        answer_embeddings = self._read_answer_embeddings()
        if self.base:
            model = expand_model(self.base.network, self.settings, self.data)
        else:
            model = initialize_model(
                self.settings,
                self.data,
                self.loader.store.feature_width,
                state_width=self.question_embeddings.width if self.question_embeddings else None,
                text_width=None if answer_embeddings is None else answer_embeddings.shape[1],
            )
        group_parameters(model)  # freezes the parameters whose learning rate is 0
        model.to(self.loader.device)
        if not self.base:  # a base model's weights depend on its original input statistics
            fit_input_statistics(model, self.loader, question_indices)
        fit_answer_statistics(
            model, self.data, question_indices, answer_embeddings, is_new=not self.base
        )
        return model.train()

    def build_validator(self, model: VqaModel, holdout: Holdout) -> Validator:
        """Return a validator of `holdout` that runs a copy of `model`."""
        runner = NetworkRunner(deepcopy(model), self.settings.runtime)
        return Validator(runner, self.loader, holdout, self.data)

    def _read_answer_embeddings(self) -> np.ndarray | None:
        """Return the [A, C] text embeddings of the answer classes, if the network uses them."""
        if not self.answer_embeddings_path:
            return None
        feature_width = self.loader.store.feature_width
        with TextEmbeddingStore(self.answer_embeddings_path) as store:
            if feature_width < store.width:
                raise PipelineError(
                    f"The image features have {feature_width} channels, fewer than the text "
                    f"embeddings' {store.width}, so the two cannot be compared. Set --detector "
                    "to the encoder that extracted the features."
                )
            return store.read_pooled(make_answer_prompts(self.data.answers))
