"""A few training steps on synthetic batches that have the shapes of a real run."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from vqaflow.models.config.base import DataSizes
from vqaflow.models.layers import Padded
from vqaflow.pipeline.data.loading.loader import Batch
from vqaflow.pipeline.features.text_embeddings import open_text_model
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.runtime.devices import choose_device, choose_training_dtype, use_device
from vqaflow.pipeline.settings.networks import build_network
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.cuda_graph import WARM_UP_STEPS
from vqaflow.pipeline.training.initialization import load_pretrained_encoder
from vqaflow.pipeline.training.objective import Supervision
from vqaflow.pipeline.training.step import StepMode, TrainStep

# The vocabulary sizes of VQA v2.
DEFAULT_TOKEN_COUNT = 18_000
DEFAULT_ANSWER_COUNT = 3_129
STEP_COUNT = WARM_UP_STEPS + 5
# Divided by the model's width, this rate changes the loss smoothly within `STEP_COUNT` steps.
LEARNING_RATE_TIMES_WIDTH = 0.05
# An optimized step's loss may differ from the eager loss by the sum of these two tolerances.
LOSS_TOLERANCE = 0.01  # a fraction of the eager loss
LOSS_RANGE_TOLERANCE = 0.1  # a fraction of the eager loss's range over all steps
# The distance between logits when a seed is repeated, as a fraction of that between two seeds.
SEED_TOLERANCE = 0.1


@dataclass(frozen=True)
class DryRun:
    """The settings and tensor shapes of a training run, without its data."""

    settings: Settings
    sizes: DataSizes
    region_shape: tuple[int, ...]  # one image's features: [K, C] or [K, 2, 2, C]
    question_length: int  # the tokens in the longest question
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_settings(cls, settings: Settings, feature_width: int) -> Self:
        """Build the dry run of a run whose vocabularies and features do not exist yet."""
        device = choose_device(settings.runtime.device)
        dtype = choose_training_dtype(settings.runtime.precision, device)
        if settings.training.from_model:
            sizes = ModelMetadata.load(settings.training.from_model).sizes
        else:
            sizes = _estimate_sizes(settings, feature_width)
        grid_shape = (2, 2) if settings.model.needs_grids else ()
        region_shape = (settings.detector.regions, *grid_shape, sizes.feature_width)
        question_length = min(settings.text.max_words, sizes.positions)
        return cls(settings, sizes, region_shape, question_length, device, dtype)

    def make_batch(self, size: int, question_index: int = 0) -> Batch:
        """Return `size` rows of random inputs, with a varying amount of padding.

        `question_index`, 0 or 1, seeds the inputs and selects the target of every row.
        """
        generator = torch.Generator(self.device).manual_seed(question_index)
        rows = torch.arange(size, device=self.device)

        def sample_uniform(*shape: int, dtype: torch.dtype = self.dtype) -> Tensor:
            return torch.rand(size, *shape, generator=generator, dtype=dtype, device=self.device)

        def add_mask(values: Tensor) -> Padded:
            length = values.shape[1]
            positions = torch.arange(length, device=self.device)
            return Padded(values, positions < length - rows[:, None] % length)

        if self.sizes.state_width:
            tokens = sample_uniform(self.question_length, self.sizes.state_width)
        else:
            fractions = sample_uniform(self.question_length, dtype=torch.float64)
            tokens = (fractions * self.sizes.tokens).long()
        return Batch(
            torch.full_like(rows, question_index),
            add_mask(sample_uniform(*self.region_shape)),
            add_mask(tokens),
            sample_uniform(self.region_shape[0], 4, dtype=torch.float32),
            torch.ones_like(rows, dtype=torch.bool),
        )

    def run_step(self) -> None:
        """Run one eager training step on a batch of two questions."""
        with use_device(self.device, self.dtype, "choose a smaller model"):
            self._build_trainer(StepMode(micro_batch=2)).train_step(self.make_batch(2))

    def verify_mode(self, mode: StepMode) -> None:
        """Raise `ArithmeticError` unless `mode` matches eager losses and has seeded dropout."""
        with use_device(self.device, self.dtype, "lower --micro-batch"):
            self._verify_losses(mode)
            if self.settings.model.dropout:
                self._verify_dropout(mode)

    def _build_trainer(self, mode: StepMode, learning_rate: float = 0) -> TrainStep:
        """Return a trainer of a seeded network, whose batch size is the micro-batch size."""
        overrides = {
            "learning_rate": learning_rate,
            "warmup_steps": 0,
            "rate_schedule": (1,),
            "batch_size": mode.micro_batch,
        }
        training = self.settings.training.model_copy(update=overrides)
        classes = np.arange(2)[:, None] % self.sizes.answers
        supervision = Supervision(classes, np.ones((2, 1), np.float32), mask_token=0)
        torch.manual_seed(0)
        model = build_network(self.settings.model, self.sizes)
        return TrainStep(model, supervision, training, [STEP_COUNT], self.device, self.dtype, mode)

    def _verify_losses(self, mode: StepMode) -> None:
        expected = self._compute_losses(StepMode(mode.micro_batch))
        actual = self._compute_losses(mode)
        loss_range = expected.max() - expected.min()
        tolerances = LOSS_TOLERANCE * expected + LOSS_RANGE_TOLERANCE * loss_range
        differences = (actual - expected).abs()
        if not (differences <= tolerances).all():
            step = int(differences.nan_to_num(torch.inf).argmax())
            raise ArithmeticError(
                f"the loss at step {step} is {actual[step]:.4g}, but {expected[step]:.4g} with "
                "eager steps"
            )

    def _compute_losses(self, mode: StepMode) -> Tensor:
        """Return [STEP_COUNT] losses. Two batches alternate, to expose stale inputs or weights."""
        trainer = self._build_trainer(mode, LEARNING_RATE_TIMES_WIDTH / self.settings.model.width)
        # Disable dropout, whose masks differ when compiled. cuDNN's RNNs have a backward pass only
        # in training mode.
        for module in trainer.model.modules():
            module.training = isinstance(module, nn.RNNBase)
        for step in range(STEP_COUNT):
            trainer.train_step(self.make_batch(mode.micro_batch, step % 2))
        return trainer.curves["loss"].cpu()

    def _verify_dropout(self, mode: StepMode) -> None:
        """Check, at learning rate 0, that one seed repeats its logits and another seed does not."""
        trainer = self._build_trainer(mode)
        # A CUDA graph replays the copy into this buffer, but not the hook that requests it.
        logits = torch.zeros(mode.micro_batch, self.sizes.answers, device=self.device)

        def record_logits(_model: nn.Module, _inputs: object, outputs: Tensor) -> None:
            logits.copy_(outputs.detach())

        trainer.model.register_forward_hook(record_logits)
        logits_by_step = []
        # The step index determines the seed, so the last step repeats the seed of two steps before.
        for step in [*range(WARM_UP_STEPS + 3), WARM_UP_STEPS + 1]:
            trainer.step = step
            trainer.train_step(self.make_batch(mode.micro_batch))
            logits_by_step.append(logits.clone())
        expected, other_seed_logits, same_seed_logits = logits_by_step[-3:]
        same_seed_distance = float(torch.dist(same_seed_logits, expected))
        other_seed_distance = float(torch.dist(other_seed_logits, expected))
        if not same_seed_distance < SEED_TOLERANCE * other_seed_distance:
            raise ArithmeticError(
                f"dropout ignores the seed: the logits differ by {same_seed_distance:.3g} with the "
                f"same seed, and by {other_seed_distance:.3g} with another"
            )


def _estimate_sizes(settings: Settings, feature_width: int) -> DataSizes:
    """Return the sizes of a new network, with VQA v2's where the training data would decide."""
    pretrained = load_pretrained_encoder(settings.model.questions)
    text_models = {settings.question_model, settings.answer_model}
    widths: dict[str | None, int] = {
        name: open_text_model(name, "cpu", "auto").width for name in text_models if name
    }
    return DataSizes(
        tokens=pretrained.config.vocab_size if pretrained else DEFAULT_TOKEN_COUNT,
        positions=settings.text.max_words,
        answers=DEFAULT_ANSWER_COUNT,
        feature_width=feature_width,
        state_width=widths.get(settings.question_model),
        text_width=widths.get(settings.answer_model),
        pretrained_config=pretrained.config.to_json_string() if pretrained else None,
    )
