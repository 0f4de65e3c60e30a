"""The work of one process in training a model: initialize, fit, calibrate, refit and save."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqaflow.extract.optimized.precision import make_autocast
from vqaflow.models.base import VqaModel
from vqaflow.pipeline.console import log
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.inference.backends.torch_network import save_network
from vqaflow.pipeline.inference.model_file.blend import record_decisions, record_held_out_answers
from vqaflow.pipeline.runtime.devices import describe_device
from vqaflow.pipeline.training.checkpoint import read_micro_batch_size
from vqaflow.pipeline.training.dry_run import DryRun
from vqaflow.pipeline.training.epoch_selection import EpochSelector
from vqaflow.pipeline.training.held_out import collect_held_out_results
from vqaflow.pipeline.training.loop import TrainingLoop, TrainingResult
from vqaflow.pipeline.training.metadata import build_model_metadata
from vqaflow.pipeline.training.micro_batch import find_micro_batch_size
from vqaflow.pipeline.training.network_factory import NetworkFactory
from vqaflow.pipeline.training.objective import Objective, Supervision
from vqaflow.pipeline.training.question_split import (
    QuestionSplit,
    can_hold_out_questions,
    get_image_groups,
    make_question_groups,
    split_questions,
)
from vqaflow.pipeline.training.refitting import Refitter
from vqaflow.pipeline.training.replay import choose_refit_epochs
from vqaflow.pipeline.training.step import StepMode
from vqaflow.pipeline.training.step_modes import choose_fastest_mode, find_working_mode
from vqaflow.pipeline.training.uncertainty import fit_uncertainty_estimator

CHECKPOINT_NAME = "checkpoint.h5"
QUESTION_HOLDOUT_REASON = (
    "Validation holds out questions, not images, because the scored split asks about the training "
    "images. No answer about a new image is therefore sure."
)


class TrainingJob:
    """Trains one model from open inputs. In a distributed run, every rank runs the same job.

    Args:
        model_path: The model file to write.
        log_directory: Where to write TensorBoard events.
        factory: The inputs.
        scores_training_images: Whether the model will be asked about its training images.
    """

    def __init__(
        self,
        model_path: Path,
        log_directory: Path,
        factory: NetworkFactory,
        scores_training_images: bool,
    ) -> None:
        self.model_path = model_path
        self.log_directory = log_directory
        self.factory = factory
        self.settings, self.data, self.loader = factory.settings, factory.data, factory.loader
        self.image_groups = get_image_groups(self.data, factory.image_hashes)
        self.holds_out_questions = scores_training_images and can_hold_out_questions(
            self.image_groups, self.data.questions
        )

    def run(self, mode: StepMode | None) -> None:
        """Train, and write the model file on rank 0.

        Args:
            mode: The first step mode to check. None selects the fastest that fits in memory.
        """
        split = self._split_questions()
        factory = self.factory.exclude_labels(split.validation)
        model = factory.build_network(split.validation.training)
        metadata = build_model_metadata(
            self.settings, model.sizes, self.data, self.loader.store, factory.question_embeddings
        )
        dry_run = self._build_dry_run(model)
        if mode is None:
            mode = choose_fastest_mode(dry_run, self._choose_micro_batch_size(model, dry_run))
        mode = find_working_mode(dry_run, mode)
        log.info("Training with %s", mode)

        selector = None
        if split.calibration:
            selector = EpochSelector(factory.build_validator(model, split.validation))
        loop = self._build_loop(factory, model, dry_run, mode, split, selector)
        result = loop.run()
        weights = result.weights
        uncertainty = answers = None
        if selector:
            refitter = self._build_refitter(loop, split, selector)
            if split.is_small:
                model, weights, held_out = refitter.run(split.calibration, loop.max_epochs)
            else:
                held_out = collect_held_out_results(
                    self.factory, model, weights, split.calibration, []
                )
            uncertainty, novelty = fit_uncertainty_estimator(
                self.data,
                self.loader,
                self.image_groups,
                split.usable[~self.data.is_replayed[split.usable]],
                held_out.to_predictions(),
                image_width=model.sizes.text_width,
                base=factory.base.uncertainty if factory.base else None,
                is_fine_tuned=factory.base is not None,
                accepts_new_images=not self.holds_out_questions,
            )
            answers = held_out.to_answers(novelty, holds_out_questions=self.holds_out_questions)

        if DistributedContext.from_environment().is_main:
            model.load_state_dict(weights)
            save_network(
                self.model_path,
                model,
                metadata,
                curves=result.curves,
                attributes=self._build_attributes(result, mode, split, selector),
                uncertainty=uncertainty,
            )
            if answers:
                record_held_out_answers(self.model_path, answers)
            if answers and self.holds_out_questions:
                record_decisions(self.model_path, [QUESTION_HOLDOUT_REASON])

    def _split_questions(self) -> QuestionSplit:
        groups = self.image_groups
        if self.holds_out_questions:
            groups = make_question_groups(groups, self.data.questions)
        return split_questions(
            groups,
            self.loader.store.get_usable_mask(self.loader.image_indices),
            self.data.is_replayed,
            self.factory.is_known_to_base,
            self.settings.training,
        )

    def _build_refitter(
        self, loop: TrainingLoop, split: QuestionSplit, selector: EpochSelector
    ) -> Refitter:
        """Return the refitter for the epoch count that `selector` found in the first `loop`."""
        best_epoch = selector.early_stopping.best_epoch
        log.info(
            "Epoch %d has the best score on %d validation questions: %.2f",
            best_epoch,
            len(split.validation.held_out),
            100 * selector.early_stopping.best_epoch_accuracy,
        )
        batch_size = self.settings.training.batch_size
        epoch_count = choose_refit_epochs(self.data, batch_size, best_epoch, loop.max_epochs)
        refit = replace(loop, question_indices=split.usable, max_epochs=epoch_count, selector=None)
        return Refitter(self.factory, refit)

    def _build_dry_run(self, model: VqaModel) -> DryRun:
        return DryRun(
            self.settings,
            model.sizes,
            region_shape=self.loader.store.row_shape,
            question_length=self.loader.texts.max_length,
            device=self.loader.device,
            dtype=self.loader.dtype,
        )

    def _choose_micro_batch_size(self, model: VqaModel, dry_run: DryRun) -> int:
        """Return --micro-batch, or else the checkpoint's size, or else one that fits in memory."""
        training = self.settings.training
        device = self.loader.device
        rank_batch_size = math.ceil(
            training.batch_size / DistributedContext.from_environment().size
        )
        checkpoint_path = self.model_path.with_name(CHECKPOINT_NAME)
        size = self.settings.runtime.micro_batch or read_micro_batch_size(checkpoint_path, device)
        if size:
            return min(size, rank_batch_size)
        store = self.loader.store
        window_values = math.prod(store.row_shape) * min(training.window, len(store.counts))
        loader_bytes = 2 * window_values * np.float16().nbytes  # the loader holds two windows
        objective = Objective(
            model, Supervision.from_training_set(self.data), training.loss, device
        )
        with make_autocast(device, self.loader.dtype):
            return find_micro_batch_size(
                objective, dry_run.make_batch, rank_batch_size, loader_bytes
            )

    def _build_loop(
        self,
        factory: NetworkFactory,
        model: VqaModel,
        dry_run: DryRun,
        mode: StepMode,
        split: QuestionSplit,
        selector: EpochSelector | None,
    ) -> TrainingLoop:
        """Return the loop of the first fit, on the questions outside the validation set."""
        max_epochs = self.settings.training.resolve_epochs(
            len(split.validation.training), stops_early=selector is not None
        )
        return TrainingLoop(
            Supervision.from_training_set(factory.data),
            self.loader,
            dry_run,
            mode,
            model,
            question_indices=split.validation.training,
            max_epochs=max_epochs,
            checkpoint_path=self.model_path.with_name(CHECKPOINT_NAME),
            log_directory=self.log_directory,
            selector=selector,
        )

    def _build_attributes(
        self,
        result: TrainingResult,
        mode: StepMode,
        split: QuestionSplit,
        selector: EpochSelector | None,
    ) -> dict[str, object]:
        """Return the model file's record of how the first fit ran."""
        world_size = DistributedContext.from_environment().size
        device_name = describe_device(self.loader.device)
        attributes: dict[str, object] = {
            "questions_per_second": result.questions_per_second,
            "skipped_questions": len(self.loader.image_indices) - len(split.usable),
            "device": f"{world_size} x {device_name} in {self.loader.dtype}",
            "step_mode": str(mode),
        }
        if selector:
            attributes["chosen_epoch"] = selector.early_stopping.best_epoch
            attributes["held_out"] = len(split.validation.held_out)
            attributes["held_out_accuracy"] = selector.early_stopping.best_epoch_accuracy
        return attributes
