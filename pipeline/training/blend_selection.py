"""Decides by cross-validation whether a kernel regression and a VLM are worth their cost."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.inference.model_file.blend import record_blend, record_decisions
from vqaflow.pipeline.training.blending import BlendTrainer

EASY_ACCURACY = 0.9  # at or above it, nothing slower is tried
MIN_KERNEL_GAIN = 0.005
MIN_VLM_GAIN = 0.01
MAX_PROBE_IMAGES = 256


class Decision(NamedTuple):
    """Whether an option is used."""

    is_chosen: bool
    reason: str  # a sentence for the run's summary


def add_kernel_blend(model_path: Path, trainer: BlendTrainer) -> None:
    """Add a blend without a VLM to the uncommitted `model_path`, if it beats the network alone.

    A fine-tuned model has one exactly if its base has, whose knowledge it would otherwise lose.
    """
    rows = trainer.select_rows()
    if trainer.settings.training.from_model:
        if trainer.base and trainer.base.prior.first_tokens is None:
            record_blend(model_path, trainer.fit_blend(rows).blend, {})
        return
    baseline = trainer.score_network(rows)
    if baseline is None or baseline >= EASY_ACCURACY:
        return
    result = trainer.fit_blend(rows)
    is_chosen = result.accuracy >= baseline + MIN_KERNEL_GAIN
    if is_chosen:
        record_blend(model_path, result.blend, {})
    reason = _describe_gain(
        "A kernel regression", is_chosen, baseline, result.accuracy, result.question_count
    )
    record_decisions(model_path, [reason])


def choose_vlm(trainer: BlendTrainer, run_vlm: Callable[[np.ndarray], VlmOutputs]) -> Decision:
    """Decide --vlm auto. `run_vlm` answers some sorted training questions, unless they are easy."""
    if not trainer.settings.training.held_out:
        return Decision(False, "No VLM is used: with --held-out 0, its gain cannot be tested.")
    rows = trainer.select_rows(MAX_PROBE_IMAGES)
    baseline = trainer.score_network(rows) or 0
    if baseline < EASY_ACCURACY:
        baseline = max(baseline, trainer.fit_blend(rows).accuracy)
    if baseline >= EASY_ACCURACY:
        reason = f"No VLM is used: the cross-validated score is {100 * baseline:.1f} without one."
        return Decision(False, reason)
    result = trainer.fit_blend(rows, run_vlm(rows))
    is_chosen = result.accuracy >= baseline + MIN_VLM_GAIN
    subject = f"The VLM {trainer.settings.vlm.model_name}"
    reason = _describe_gain(subject, is_chosen, baseline, result.accuracy, result.question_count)
    return Decision(is_chosen, reason)


def _describe_gain(
    subject: str, is_chosen: bool, baseline: float, accuracy: float, question_count: int
) -> str:
    return (
        f"{subject} is {'used' if is_chosen else 'not used'}: on {question_count:,} held-out "
        f"training questions, the score is {100 * accuracy:.1f} with it and "
        f"{100 * baseline:.1f} without."
    )
