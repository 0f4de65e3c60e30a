import numpy as np

from tests.support.training import EAGER_FLAGS, read_curves, read_step_mode, run_training
from vqaflow.pipeline.training import micro_batch


def test_batch_that_exceeds_memory_is_split_into_micro_batches(monkeypatch):
    flags = EAGER_FLAGS | {"dropout": 0, "epochs": 1}
    run_training("unsplit", **flags)
    monkeypatch.setattr(micro_batch, "CPU_ACTIVATION_BYTES", 400_000)
    run_training("split", **flags)
    assert read_step_mode("unsplit") == "eager steps (micro-batch size 8)"
    assert read_step_mode("split") in [f"eager steps (micro-batch size {size})" for size in (2, 4)]
    np.testing.assert_allclose(
        read_curves("split")["loss"], read_curves("unsplit")["loss"], rtol=1e-4
    )
