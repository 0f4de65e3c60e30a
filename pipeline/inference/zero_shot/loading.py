"""Loads the MODEL `zero-shot`, or the model.h5 of a zero-shot run."""

import os
from dataclasses import replace
from pathlib import Path

from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.inference.answerer import Answerer
from vqaflow.pipeline.inference.model_file import ComponentOverrides
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel, is_zero_shot_file
from vqaflow.pipeline.runtime.installation import require_full_install
from vqaflow.pipeline.settings.schema import RuntimeSettings
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT, choose_zero_shot_vlm


def is_zero_shot_source(source: str | os.PathLike[str]) -> bool:
    """Return whether `source` is the name zero-shot, or the path of a zero-shot model file."""
    return str(source) == ZERO_SHOT or is_zero_shot_file(Path(source).expanduser())


def load_zero_shot(
    source: str | os.PathLike[str], runtime: RuntimeSettings, overrides: ComponentOverrides
) -> Answerer:
    """Load a VLM, with the calibration of `source` if that is a file.

    Args:
        source: A value for which `is_zero_shot_source` is true.
        runtime: The device, the precision and `sure_above`.
        overrides: Its entry "vlm" names the VLM, or for a file, the new location of its weights.
            Its entry "answer_list" is the path of the answers to questions without choices.

    Raises:
        PipelineError: The file is corrupt, or was calibrated with other weights.
    """
    require_full_install("A zero-shot model")
    from vqaflow.pipeline.inference.zero_shot.answerer import ZeroShotAnswerer

    vlm = str(overrides.get("vlm", "auto"))
    if str(source) == ZERO_SHOT:
        model = ZeroShotModel(choose_zero_shot_vlm(vlm))
    else:
        model = ZeroShotModel.load(Path(source).expanduser())
        if vlm not in ("auto", "none"):
            model = replace(model, vlm_name=vlm)
    if path := overrides.get("answer_list"):
        answers = read_answer_list(Path(path).expanduser())
        model = model.replace_answer_list(list(dict.fromkeys(answers)))
    return ZeroShotAnswerer(model, runtime).load_encoders()
