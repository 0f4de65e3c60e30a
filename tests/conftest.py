"""Shared fixtures, and the hook that keeps the fast tier offline."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import vqaflow
from tests.support.edge_case_tables import write_edge_case_datasets
from tests.support.offline import block_remote_connections, disable_hub
from tests.support.running import disable_occlusion
from tests.support.server import Server
from tests.support.shapes import write_csv, write_shape_images
from tests.support.tiny_hub import write_detr, write_siglip
from tests.support.toy_vqa import write_toy_vqa
from vqaflow.pipeline.console import configure_logging, log

TESTS_DIRECTORY = Path(__file__).parent
SLOW_TIER_DIRECTORIES = ("integration", "faults")
TINY_RUN_FLAGS = {
    "image_size": 56,
    "width": 32,
    "epochs": 12,
    "batch_size": 32,
    "learning_rate": 0.005,
    "warmup_steps": 10,
    "dropout": 0,
    "input_dropout": 0,
    "device": "cpu",
    "vlm": "none",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full garbage collection traverses the imported libraries.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Run fast-tier tests offline. Unlike a fixture, a hook also covers module-scoped setup."""
    if not is_fast_tier(item.path):
        return (yield)
    with block_remote_connections(), disable_hub():
        return (yield)


def is_fast_tier(test_path):
    if not test_path.is_relative_to(TESTS_DIRECTORY):
        return False
    relative_path = test_path.relative_to(TESTS_DIRECTORY)
    return relative_path.parts[0] not in SLOW_TIER_DIRECTORIES


def build_shared_directory(tmp_path_factory, name, populate):
    """Return the directory `name`, which `populate(directory)` fills once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent
    directory = root / name
    completion_marker = root / f"{name}.complete"
    with FileLock(root / f"{name}.lock"):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)  # left by a failed attempt
            directory.mkdir()
            populate(directory)
            completion_marker.touch()
    return directory


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _logging():
    """Send log records to both capsys and caplog, regardless of test order."""
    configure_logging()
    log.propagate = True


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party datasets, which are not in the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    path = Path(os.environ.get("VQAFLOW_TEST_DATA", default))
    if not path.is_dir():
        pytest.skip(f"VQAFLOW_TEST_DATA={path} is not a directory of real datasets")
    return path


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The path of a full-size Faster R-CNN checkpoint with seeded random weights."""
    from benchmarks.seeded_checkpoint import write_checkpoint

    pytest.importorskip("detectron2")
    path = write_checkpoint(tmp_path_factory.mktemp("weights") / "seed0.pth")
    yield path
    shutil.rmtree(path.parent)


@pytest.fixture(scope="session")
def tiny_detr(tmp_path_factory):
    """The read-only directory of a seeded DETR with 8 queries, for `detector_weights`."""
    return build_shared_directory(tmp_path_factory, "tiny-detr", write_detr)


@pytest.fixture
def toy(tmp_path):
    """A dataset directory in VQA v2's layout, with 6 train, 3 val and 2 test images."""
    return write_toy_vqa(tmp_path / "toy")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback HTTP server. Download retries back off for only a millisecond."""
    monkeypatch.setattr("vqaflow.pipeline.io.transfer.INITIAL_BACKOFF_SECONDS", 0.001)
    with Server(tmp_path / "served") as http_server:
        yield http_server


@pytest.fixture(scope="session")
def edge_case_directory(tmp_path_factory):
    """A read-only directory of small custom datasets, each named after its edge case."""
    return build_shared_directory(tmp_path_factory, "edge-cases", write_edge_case_datasets)


def train_on_shapes(directory, **flags):
    """Write a 144-row custom dataset to `directory`/mine, and its run to `directory`/work."""
    data_dir = directory / "mine"
    write_csv(data_dir / "labels.csv", write_shape_images(data_dir, 72))
    with disable_occlusion():  # It would encode as many images as the dataset has.
        vqaflow.train(dataset="custom", data_dir=data_dir, work_dir=directory / "work", **flags)


@pytest.fixture(scope="session")
def trained_run_directory(tmp_path_factory):
    """The read-only directory of `train_on_shapes` with default settings.

    The run needs pretrained weights, so the fast tier cannot use this fixture.
    """
    return build_shared_directory(tmp_path_factory, "trained-run", train_on_shapes)


@pytest.fixture(scope="session")
def tiny_run_directory(tmp_path_factory):
    """Like `trained_run_directory`, with a tiny seeded SigLIP, which suffices to tell colors."""

    def train_model(directory):
        write_siglip(directory / "siglip")
        train_on_shapes(directory, detector_weights=str(directory / "siglip"), **TINY_RUN_FLAGS)

    return build_shared_directory(tmp_path_factory, "tiny-run", train_model)
