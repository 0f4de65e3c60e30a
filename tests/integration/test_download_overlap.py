"""The download of the val images overlaps the extraction of the train images."""

import os
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import tasks
from tests.support.processes import start_process, wait_until
from tests.support.running import WEIGHTLESS_FLAGS, make_luigi_command, run_stage
from tests.support.server import RequestHandler
from tests.support.toy_benchmarks import serve_toy_vqa
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.io.locks import is_locked, try_lock
from vqaflow.pipeline.stages.features import ExtractedFeaturesStage

TIMEOUT_SECONDS = 120


@pytest.fixture
def flags(server, toy):
    return WEIGHTLESS_FLAGS | serve_toy_vqa(server, toy)


@pytest.fixture
def val_download(server):
    """Block each GET of val2014.zip after setting `requested`, until the test sets `released`."""
    events = SimpleNamespace(requested=threading.Event(), released=threading.Event())

    class BlockingHandler(RequestHandler):
        def do_GET(self):
            if self.path == "/val2014.zip":
                events.requested.set()
                events.released.wait(TIMEOUT_SECONDS)
            super().do_GET()

    server.RequestHandlerClass = BlockingHandler
    yield events
    events.released.set()


def call_before_train_extraction(monkeypatch, function):
    original_write = ExtractedFeaturesStage.write

    def write(stage, output_path, *, force):
        if stage.split.name == "train":
            function()
        original_write(stage, output_path, force=force)

    monkeypatch.setattr(ExtractedFeaturesStage, "write", write)


def extract_in_process(flags):
    """Extract with the runner of `vqaflow train`."""
    with run_stages(tasks.ExtractFeatures(**flags).list_goals()):
        pass


def extract_with_luigi(flags):
    run_stage("ExtractFeatures", **flags)


def list_val_archives():
    return list(Path("work/downloads").glob("*/val2014.zip"))


def is_val_download_locked():
    [lock_path] = Path("work/downloads").glob("*/.val2014.zip.lock")
    return is_locked(lock_path.with_name("val2014.zip"))


@pytest.mark.parametrize("extract", [extract_in_process, extract_with_luigi])
def test_extraction_overlaps_the_next_download(extract, flags, server, val_download, monkeypatch):
    def finish_download():
        assert not list_val_archives()
        val_download.released.set()
        wait_until(list_val_archives, timeout=TIMEOUT_SECONDS)

    call_before_train_extraction(monkeypatch, finish_download)
    extract(flags)
    assert len(list(Path("work/features").glob("*.h5"))) == 2
    assert [path for path, _ in server.requests].count("/val2014.zip") == 1


def test_failed_download_is_reported_after_the_extraction(flags, server, monkeypatch):
    (server.root / "val2014.zip").write_bytes(b"PK corrupt")
    call_before_train_extraction(
        monkeypatch, lambda: wait_until(lambda: ("/val2014.zip", None) in server.requests)
    )
    with pytest.raises(PipelineError, match=r"(?s)Cannot download val2014.zip.*its sha256 is"):
        extract_in_process(flags)
    [features_path] = Path("work/features").glob("*.h5")
    assert "train" in features_path.name


@pytest.mark.parametrize("error_type", [PipelineError, KeyboardInterrupt])
def test_failed_extraction_stops_the_download(error_type, flags, val_download, monkeypatch):
    def raise_during_download():
        assert val_download.requested.wait(TIMEOUT_SECONDS)
        assert is_val_download_locked()
        raise error_type

    call_before_train_extraction(monkeypatch, raise_during_download)
    with pytest.raises(error_type):
        extract_in_process(flags)
    assert not is_val_download_locked()


@pytest.mark.parametrize(("workers", "signal_number"), [(1, signal.SIGKILL), (2, signal.SIGINT)])
def test_signal_stops_the_download(workers, signal_number, flags, val_download):
    # Extraction does not end while this process holds the locks of both features files.
    locks = [try_lock(goal.path) for goal in tasks.ExtractFeatures(**flags).list_goals()]
    command = make_luigi_command("ExtractFeatures", **flags, workers=workers)
    with start_process(command) as process:
        wait_until(val_download.requested.is_set, process)
        assert is_val_download_locked()
        send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
        send_signal(process.pid, signal_number)
        assert process.wait(TIMEOUT_SECONDS) != 0
        wait_until(lambda: not is_val_download_locked(), timeout=30)  # below the read timeout
    assert "Traceback" not in Path("log.txt").read_text()
    for lock in locks:
        lock.release()
