import pytest

from tests.support.custom_data import write_placeholder_images
from tests.support.labeling import DIRECTORY, create_session, save_answers
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.labeling.worker import WorkerExitedError

pytestmark = pytest.mark.usefixtures("in_process_workers")
TRAIN_MODEL = "vqaflow.pipeline.labeling.training.train_model"


@pytest.fixture
def session():
    rows = write_placeholder_images(DIRECTORY, {f"{index}.png": index for index in range(30)})
    session = create_session()
    save_answers(session, {row[0]: "ab"[index % 2] for index, row in enumerate(rows)})
    session.start_training()
    return session


def test_training_cancel_is_not_an_error(session, monkeypatch):
    def cancel_training(*_):
        session.training.cancel()
        raise WorkerExitedError("killed")

    monkeypatch.setattr(TRAIN_MODEL, cancel_training)
    session.training.run_step()
    assert not session.training.is_running
    assert session.state.results == []


def test_training_can_restart_after_failure(session, monkeypatch):
    def fail_training(*_):
        raise PipelineError("The disk is full.")

    monkeypatch.setattr(TRAIN_MODEL, fail_training)
    with pytest.raises(PipelineError, match="disk is full"):
        session.training.run_step()
    assert not session.training.is_running
    session.start_training()
    assert session.training.is_running
