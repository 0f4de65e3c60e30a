"""The groups of a model file that hold its blend, and the network's held-out answers."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from vqaflow.pipeline.inference.blending.blend import Blend
from vqaflow.pipeline.inference.blending.kernel import Pairs
from vqaflow.pipeline.inference.blending.prior import AnswerPrior
from vqaflow.pipeline.inference.blending.terms import QuestionTerms
from vqaflow.pipeline.inference.uncertainty.calibration import Calibration
from vqaflow.pipeline.inference.uncertainty.selective_risk import CalibrationRecord
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_fields, write_fields, write_hdf5

BLEND_KEY = "blend"
HELD_OUT_KEY = "cross_validation"
DECISIONS_ATTRIBUTE = "decisions"


class HeldOutAnswers(NamedTuple):
    """The top K classes for N training questions. The field names are HDF5 keys."""

    question_indices: np.ndarray  # [N] into the training set
    classes: np.ndarray  # [N, K] by networks that were not trained on the question
    probabilities: np.ndarray  # [N, K]
    final_classes: np.ndarray  # [N, K] by the final network, which may have been
    final_probabilities: np.ndarray  # [N, K]
    discounts: np.ndarray  # [N] the factors by which the scores count toward `sure`
    is_repeated: np.ndarray  # [N] as in `QuestionNovelty`
    is_in_distribution: np.ndarray  # [N] as in `QuestionNovelty`
    holds_out_questions: bool  # whether other questions about their images were trained on


def record_held_out_answers(path: Path, answers: HeldOutAnswers) -> None:
    """Store `answers` in a model file that is not yet committed."""
    with write_hdf5(path, update=True) as file:
        write_fields(file.create_group(HELD_OUT_KEY), answers._asdict())


def read_held_out_answers(path: Path) -> HeldOutAnswers | None:
    """Return a model file's held-out answers, or None if it had no validation set."""
    with open_hdf5(path) as file:
        return HeldOutAnswers(**read_fields(file[HELD_OUT_KEY])) if HELD_OUT_KEY in file else None


def record_decisions(path: Path, sentences: Sequence[str], **attributes: str) -> None:
    """Append what training chose and why to a model file that is not yet committed."""
    with write_hdf5(path, update=True) as file:
        earlier = json.loads(file.attrs.get(DECISIONS_ATTRIBUTE, "[]"))
        file.attrs[DECISIONS_ATTRIBUTE] = json.dumps([*earlier, *sentences])
        file.attrs.update(attributes)


def record_blend(path: Path, blend: Blend, vlm: Mapping[str, str]) -> None:
    """Replace the blend of a model file that is not yet committed, and `ModelMetadata.vlm`."""
    prior, support = blend.prior, blend.support
    fields = {
        "weights": blend.weights,
        "coefficients": blend.coefficients,
        "answer_counts": prior.counts,
        "prior_weights": prior.weights,
        "first_tokens": prior.first_tokens,
        "token_counts": prior.token_counts,
        "allows_free_text": prior.allows_free_text,
        "image_embeddings": support.image_embeddings,
        "image_indices": support.image_indices,
        "term_rows": support.terms.rows,
        "term_hashes": support.terms.hashes,
        "hidden_states": support.hidden_states,
    }
    with write_hdf5(path, update=True) as file:
        file.pop(BLEND_KEY, None)
        file.pop("vlm", None)
        write_fields(file, {"vlm": json.dumps(vlm)})
        group = file.create_group(BLEND_KEY)
        write_fields(group, fields)
        if blend.calibration and blend.record:
            write_fields(group.create_group("calibration"), blend.calibration._asdict())
            write_fields(group.create_group("record"), blend.record._asdict())


def read_blend(file: h5py.File, answers: list[str]) -> Blend | None:
    """Return the blend of an open model file with the classes `answers`, if it has one.

    Raises:
        KeyError, ValueError: An entry is missing, or its shape does not fit the others.
    """
    if BLEND_KEY not in file:
        return None
    group = file[BLEND_KEY]
    fields = read_fields(group)
    prior = AnswerPrior(
        answers,
        fields["answer_counts"],
        fields["prior_weights"],
        fields.get("first_tokens"),
        fields.get("token_counts"),
        bool(fields["allows_free_text"]),
    )
    support = Pairs(
        fields["image_embeddings"],
        fields["image_indices"],
        QuestionTerms(fields["term_rows"], fields["term_hashes"]),
        fields["hidden_states"],
    )
    if fields["coefficients"].shape != (len(support.image_indices), len(answers) + 1):
        raise ValueError("the coefficients of its blend do not match its answers")
    calibration = record = None
    if "calibration" in group:
        calibration = Calibration(**read_fields(group["calibration"]))
        record = CalibrationRecord(**read_fields(group["record"]))
    return Blend(prior, support, fields["coefficients"], fields["weights"], calibration, record)
