import pytest

from tests.support.labeling import InProcessWorker


@pytest.fixture
def in_process_workers(monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.labeling.background.Worker", InProcessWorker)
