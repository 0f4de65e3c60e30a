"""The training step, and the state that it updates."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from vqaflow.extract.optimized.precision import make_autocast
from vqaflow.models.base import VqaModel
from vqaflow.pipeline.console.tracing import trace_span
from vqaflow.pipeline.data.loading.loader import Batch
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.runtime.processes import create_training_group
from vqaflow.pipeline.settings.schema import TrainingSettings
from vqaflow.pipeline.training.cuda_graph import StepGraph
from vqaflow.pipeline.training.objective import Objective, Supervision
from vqaflow.pipeline.training.optimizer import (
    compute_learning_rate,
    make_optimizer,
    set_learning_rate,
)

CURVE_NAMES = ("loss", "accuracy", "questions", "learning_rate")
# For fp16. torch's default of 2**16 overflows, so the first updates would be skipped.
INITIAL_LOSS_SCALE = 2.0**10
# The degree of the polynomial-decay weight average. 4 covers about the last fifth of the steps.
AVERAGING_DEGREE = 4


@dataclass(frozen=True)
class StepMode:
    """How a step is executed. All modes give the same update, up to rounding and dropout masks."""

    micro_batch: int  # questions per forward pass
    compiled: bool = False  # whether the model's blocks go through torch.compile
    graphed: bool = False  # whether the step is replayed as a CUDA graph

    @property
    def is_optimized(self) -> bool:
        """Whether the step is compiled or graphed. Either needs all batches to have one shape."""
        return self.compiled or self.graphed

    def __str__(self) -> str:
        optimizations = []
        if self.compiled:
            optimizations.append("compiled blocks")
        if self.graphed:
            optimizations.append("a CUDA graph")
        execution = " and ".join(optimizations) or "eager steps"
        return f"{execution} (micro-batch size {self.micro_batch})"


class TrainStep:
    """A model with its optimizer, averaged weights and per-step metrics.

    Attributes:
        step: The number of finished steps.
        epoch_ends: The value of `step` at the end of each epoch.
        curves: For each of `CURVE_NAMES`, a [total_steps] tensor on the device.
        averaged_weights: The running average of each trainable parameter, if it is enabled.
    """

    def __init__(
        self,
        model: VqaModel,
        supervision: Supervision,
        settings: TrainingSettings,
        epoch_step_counts: Sequence[int],
        device: torch.device,
        dtype: torch.dtype,
        mode: StepMode,
        context: DistributedContext = DistributedContext(),  # noqa: B008
    ) -> None:
        self.model = model.to(device)
        self.settings = settings
        self.device = device
        self.dtype = dtype
        self.mode = mode
        self.context = context

        self.optimizer = make_optimizer(model, settings, capturable=mode.graphed)
        self.scaler = torch.GradScaler(
            device.type, INITIAL_LOSS_SCALE, enabled=dtype == torch.float16
        )
        self._trainable_weights = {
            name: parameter.data
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
        }
        self.averaged_weights: dict[str, Tensor] = {}
        if settings.average_weights:
            for name, weights in self._trainable_weights.items():
                self.averaged_weights[name] = weights.clone()

        self.objective: nn.Module = Objective(model, supervision, settings.loss, device).train()
        if mode.compiled:
            compile_blocks(model)
        self._needs_compiling = mode.compiled  # the first step compiles the blocks
        self._graph = StepGraph() if mode.graphed else None
        if context.size > 1:
            self._process_group = create_training_group()
            self.objective = DistributedDataParallel(
                self.objective, broadcast_buffers=False, process_group=self._process_group
            )

        self.step = 0
        self.epoch_ends = list(accumulate(epoch_step_counts))
        self.total_steps = self.epoch_ends[-1]
        # The metrics stay on the device, so that recording them does not synchronize with it.
        self._history = torch.zeros(len(CURVE_NAMES), self.total_steps, device=device)
        self.curves = dict(zip(CURVE_NAMES, self._history, strict=True))

    @property
    def epoch(self) -> int:
        """The zero-based epoch of the next step."""
        return bisect_right(self.epoch_ends, self.step)

    def train_step(self, batch: Batch) -> None:
        """Update the weights and their averages on `batch`, and record the step's metrics."""
        rate = compute_learning_rate(self.settings, self.step, self.epoch, self.total_steps)
        set_learning_rate(self.optimizer, rate)
        self._seed_generator()
        with trace_span("compiling") if self._needs_compiling else nullcontext():
            if self._graph:
                metrics = self._graph.run(self._update_weights, batch)
            else:
                metrics = self._update_weights(batch)
        self._needs_compiling = False
        self._history[:-1, self.step] = metrics
        self._history[-1, self.step].fill_(rate)
        if self.averaged_weights:
            torch._foreach_lerp_(
                list(self.averaged_weights.values()),
                list(self._trainable_weights.values()),
                AVERAGING_DEGREE / (self.step + AVERAGING_DEGREE),
            )
        self.step += 1

    def get_inference_weights(self) -> dict[str, Tensor]:
        """Return the model's state dict, with averaged weights in place of the current ones."""
        return self.model.state_dict() | self.averaged_weights

    def has_finite_weights(self) -> bool:
        """Return whether no parameter contains NaN or Inf. This synchronizes with the device."""
        is_finite = [parameter.isfinite().all() for parameter in self.model.parameters()]
        return bool(torch.stack(is_finite).all())

    def _seed_generator(self) -> None:
        """Seed dropout from the step index and the rank, so that checkpoints need no RNG state."""
        seed_sequence = np.random.SeedSequence([self.settings.seed, self.step, self.context.rank])
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        else:
            generator = torch.default_generator
        generator.manual_seed(int(seed_sequence.generate_state(1)[0]))

    def _update_weights(self, batch: Batch) -> Tensor:
        """Accumulate gradients over the micro-batches of `batch`, and run the optimizer.

        Returns:
            [3] metrics over all ranks: the mean loss, the mean accuracy and the question count.
        """
        objective = self.objective
        micro_batches = batch.split(self.mode.micro_batch)
        # Dividing by the full batch size gives a question in a short batch no extra weight.
        # Multiplying by the world size turns DDP's average of the gradients into a sum.
        loss_weight = self.context.size / self.settings.batch_size
        metric_sums = torch.zeros(3, device=self.device)
        self.optimizer.zero_grad()
        for micro_batch in micro_batches:
            is_last = micro_batch is micro_batches[-1]
            defers_sync = isinstance(objective, DistributedDataParallel) and not is_last
            with objective.no_sync() if defers_sync else nullcontext():  # type: ignore[operator]
                with make_autocast(self.device, self.dtype):
                    loss, micro_batch_sums = objective(micro_batch)
                self.scaler.scale(loss_weight * loss).backward()
            metric_sums += micro_batch_sums
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.context.size > 1:
            distributed.all_reduce(metric_sums, group=self._process_group)
        return torch.cat([metric_sums[:2] / metric_sums[2], metric_sums[2:]])


def compile_blocks(model: VqaModel) -> None:
    """Compile each block of `model` in place. Blocks of one class share one compilation."""
    torch.compiler.reset()  # earlier models of an ablation would exhaust the recompilation limit
    for block in model.get_compilable_blocks():
        block.compile(dynamic=False, fullgraph=True)
