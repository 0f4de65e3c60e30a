"""Every step mode and precision matches eager fp32 training on unsplit batches in one process."""

import gc
from functools import partial

import numpy as np
import pytest
import torch

from tests.support.failure_injection import skip_self_checks
from tests.support.fake_graph import use_fake_graph
from tests.support.hardware import needs_gpu, needs_two_gpus
from tests.support.training import (
    EAGER_FLAGS,
    assert_loss_decreases,
    fail_at_step,
    read_curves,
    read_step_mode,
    run_training,
)
from vqaflow.pipeline.training.cuda_graph import WARM_UP_STEPS, StepGraph
from vqaflow.pipeline.training.step import StepMode, TrainStep

RECIPES = [
    {"model": "mlin", "optimizer": "adamax", "masked_words": 0.3},
    {"model": "qbn"},
    {"model": "mcan", "loss": "binary"},
]
BASELINES = ["butd", "mfh", "ban", "dfaf"]


@pytest.fixture
def fake_graphs(monkeypatch):
    """The `FakeGraph`s that training creates."""
    skip_self_checks(monkeypatch)  # their subprocess would not see the fakes
    return use_fake_graph(monkeypatch)


@pytest.fixture
def traced_graphs(monkeypatch):
    """The graphs that torch.compile traces. They run without code generation."""
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    skip_self_checks(monkeypatch)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    return graphs


def use_static_batch_shapes(monkeypatch):
    """Pad eager batches like optimized ones, so that both draw the same random masks."""
    monkeypatch.setattr(StepMode, "is_optimized", True)


def disable_onednn(monkeypatch):
    """Avoid oneDNN's LSTM, whose internal state `FakeGraph` cannot replay."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def assert_matches_eager_run(flags, overrides, tolerance=1e-4):
    run_training("eager", **flags, **EAGER_FLAGS)
    run_training("run", **flags | overrides)
    expected = read_curves("eager")
    actual = read_curves("run")
    np.testing.assert_array_equal(actual["questions"], expected["questions"])
    np.testing.assert_allclose(actual["loss"], expected["loss"], rtol=tolerance, atol=tolerance)
    assert_loss_decreases(expected["loss"])


@pytest.mark.parametrize("model", ["mlin", "qbn"])
def test_micro_batches_match_unsplit_batch(model):
    assert_matches_eager_run({"model": model, "dropout": 0}, EAGER_FLAGS | {"micro_batch": 3})


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_two_gpus)])
def test_two_processes_match_one(device):
    flags = {"dropout": 0, "batch_size": 9, "device": device}  # 9 splits unevenly
    assert_matches_eager_run(flags, EAGER_FLAGS | {"processes": 2, "micro_batch": 3})


@pytest.mark.parametrize("flags", RECIPES, ids=str)
def test_bf16_on_cpu_matches_fp32_loss(flags):
    assert_matches_eager_run(flags, {"precision": "bf16"}, tolerance=0.03)


@pytest.mark.parametrize("flags", RECIPES, ids=str)
def test_fp16_loss_scaling_skips_no_initial_updates(flags):
    flags = flags | {"dropout": 0, "masked_words": 0}
    assert_matches_eager_run(flags, {"precision": "fp16"}, tolerance=0.1)


@pytest.mark.parametrize("flags", RECIPES, ids=str)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.03)])
def test_graph_replay_matches_eager_steps(flags, precision, tolerance, monkeypatch):
    skip_self_checks(monkeypatch)
    use_static_batch_shapes(monkeypatch)
    disable_onednn(monkeypatch)
    run_training("eager", **flags, precision=precision)
    graphs = use_fake_graph(monkeypatch)
    run_training("replayed", **flags, precision=precision)
    expected = read_curves("eager")["loss"]
    assert graphs[0].replay_count == len(expected) - WARM_UP_STEPS
    np.testing.assert_allclose(read_curves("replayed")["loss"], expected, rtol=tolerance)


@pytest.mark.parametrize("model", BASELINES)
def test_graph_replay_of_baseline_matches_eager_steps(model, fake_graphs, monkeypatch):
    disable_onednn(monkeypatch)
    # The CPU's GRU transposes in place, which `FakeGraph` cannot replay.
    flags = {"model": model, "question_encoder": "lstm", "precision": "fp32", "epochs": 4}
    run_training("replayed", **flags)
    # Keep the capturable optimizer: MFH's square root amplifies any difference in rounding.
    monkeypatch.setattr(StepGraph, "run", lambda _, step, batch: step(batch))
    run_training("eager", **flags)
    expected = read_curves("eager")["loss"]
    assert [graph.replay_count for graph in fake_graphs] == [len(expected) - WARM_UP_STEPS, 0]
    np.testing.assert_allclose(read_curves("replayed")["loss"], expected, rtol=1e-5)
    assert_loss_decreases(expected)


def test_graphed_trainer_is_freed_without_garbage_collection(fake_graphs):
    gc.collect()
    gc.disable()
    try:
        run_training(epochs=1)
        assert not [instance for instance in gc.get_objects() if type(instance) is TrainStep]
    finally:
        gc.enable()
    assert len(fake_graphs) == 1


@pytest.mark.parametrize(
    ("model", "masked_words", "graph_count"), [("mlin", 0.3, 4), ("qbn", 0, 3), ("mcan", 0, 4)]
)
def test_compile_traces_one_graph_per_block_type(
    model, masked_words, graph_count, traced_graphs, monkeypatch
):
    use_static_batch_shapes(monkeypatch)
    flags = {"model": model, "dropout": 0, "blocks": 2, "masked_words": masked_words}
    assert_matches_eager_run(flags, EAGER_FLAGS | {"compile": True})
    assert len(traced_graphs) == graph_count


@pytest.mark.parametrize("model", BASELINES)
def test_compile_of_baseline_traces_one_graph_per_block_type(model, traced_graphs):
    run_training(model=model, blocks=3, epochs=1, compile=True, precision="bf16")
    assert len(traced_graphs) == (2 if model == "dfaf" else 3)
    assert np.isfinite(read_curves()["loss"]).all()


@needs_gpu
@pytest.mark.parametrize("flags", RECIPES, ids=str)
@pytest.mark.parametrize(
    ("overrides", "expected_mode"),
    [
        ({"compile": True}, "compiled blocks and a CUDA graph"),
        ({}, "a CUDA graph"),
        ({"precision": "fp16"}, "eager steps"),
    ],
    ids=str,
)
def test_optimized_training_on_gpu_matches_eager_loss(flags, overrides, expected_mode):
    flags = flags | {"device": "cuda", "dropout": 0, "masked_words": 0}
    assert_matches_eager_run(flags, overrides, tolerance=0.1)
    assert read_step_mode().startswith(expected_mode)


@needs_gpu
@pytest.mark.parametrize("flags", RECIPES, ids=str)
def test_resumed_gpu_training_with_dropout_matches_uninterrupted_loss(flags, monkeypatch):
    flags = flags | {"device": "cuda", "dropout": 0.3, "compile": True, "checkpoint_seconds": 0}
    run_training("uninterrupted", **flags)
    with monkeypatch.context() as patch:
        fail_at_step(patch, 9, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            run_training(**flags)
    run_training(**flags)
    assert read_step_mode().startswith("compiled blocks and a CUDA graph")
    expected = read_curves("uninterrupted")["loss"]
    np.testing.assert_allclose(read_curves()["loss"], expected, rtol=0.05)
