import numpy as np
import pytest
import torch

from tests.support.training import (
    EAGER_FLAGS,
    fail_at_step,
    read_curves,
    read_step_mode,
    run_training,
)
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.training.retry import StepError, launch_with_retries
from vqaflow.pipeline.training.step import StepMode, TrainStep


def test_out_of_memory_halves_micro_batch_and_resumed_run_keeps_it(monkeypatch):
    flags = EAGER_FLAGS | {"dropout": 0, "epochs": 1}
    run_training("reference", **flags)
    with monkeypatch.context() as patch:
        fail_at_step(patch, 3, torch.OutOfMemoryError, lambda mode: mode.micro_batch > 2)
        fail_at_step(patch, 5, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            run_training(**flags, checkpoint_seconds=0)
    run_training(**flags)
    assert read_step_mode() == "eager steps (micro-batch size 2)"
    np.testing.assert_allclose(read_curves()["loss"], read_curves("reference")["loss"], rtol=1e-4)


def test_out_of_memory_at_micro_batch_one_raises_with_remedy(monkeypatch):
    monkeypatch.setattr(TrainStep, "_update_weights", lambda *_: torch.empty(1 << 50))
    with pytest.raises(PipelineError, match=r"Out of memory on cpu.*--micro-batch"):
        run_training()


@pytest.mark.parametrize(
    ("fallback_mode", "expected_flags"),
    [
        (StepMode(4), "--micro-batch 4 --compile false"),
        (StepMode(4, compiled=True), "--micro-batch 4"),
    ],
)
def test_launch_with_retries_under_torchrun_reports_resume_flags(
    fallback_mode, expected_flags, monkeypatch
):
    def fail_step(_mode):
        raise StepError("A step failed", fallback_mode)

    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PipelineError, match=f"Run again with {expected_flags} to resume"):
        launch_with_retries(fail_step, process_count=1)
