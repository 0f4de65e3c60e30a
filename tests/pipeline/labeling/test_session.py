from pathlib import Path

import pytest

from tests.support.custom_data import make_plan, write_placeholder_images
from tests.support.labeling import DIRECTORY, QUESTION, create_session, save_answers
from tests.support.shapes import write_csv
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.labeling.store import LabelChange


@pytest.fixture(autouse=True)
def names():
    rows = write_placeholder_images(DIRECTORY, {f"{index}.png": index for index in range(100)})
    return [name for name, _, _ in rows]


def save_queued_answers(session, count):
    """Label the next `count` images of the queue, and return those that the page calls scored."""
    scored_images = []
    for index in range(count):
        image = session.queue.refresh_lease("tab")[0]
        if session.store.is_scored(image):
            scored_images.append(image)
        save_answers(session, {image: "ab"[index % 2]})
    return scored_images


def list_scored_images():
    return make_plan().dataset.list_image_names("val")


def test_queue_draws_scored_images_regardless_of_ranking(names):
    session = create_session()
    scored_images = save_queued_answers(session, 20)
    assert len(scored_images) == 4
    assert list_scored_images() == scored_images
    assert session.describe_training_requirement() == ""

    session.options.table_path.unlink()
    session = create_session()
    session.queue.ranking = [name for name in names if not session.store.is_scored(name)]
    assert save_queued_answers(session, 20) == scored_images
    assert next(iter(session.store.labels.values())).image == session.queue.ranking[0]


def test_session_counts_user_rows_and_keeps_their_split(names):
    path = write_csv(DIRECTORY / "own.csv", [[name, QUESTION, "a"] for name in names[:60]])
    content = path.read_bytes()
    user_scored_images = list_scored_images()
    session = create_session()
    assert [name for name in names[:60] if session.store.is_scored(name)] == user_scored_images
    new_scored_images = save_queued_answers(session, 40)
    assert session.queue.refresh_lease("tab") == []
    assert list_scored_images() == user_scored_images + new_scored_images

    save_answers(session, {names[0]: "fixed"})
    assert session.store.get_answer_counts(QUESTION) == {"a": 79, "b": 20, "fixed": 1}
    session.apply_changes([LabelChange(names[0], QUESTION, "", expected_answer="fixed")])
    assert session.store.get_answer_counts(QUESTION) == {"a": 80, "b": 20}
    assert path.read_bytes() == content


def test_queue_draws_no_scored_image_beside_val_table(names):
    write_csv(DIRECTORY / "val.csv", [[name, QUESTION, "a"] for name in names[:5]])
    assert save_queued_answers(create_session(), 20) == []
    assert list_scored_images() == names[:5]


def test_catalog_omits_images_of_unlabeled_test_table(names):
    write_csv(DIRECTORY / "test.csv", [[name, QUESTION, ""] for name in names[:50]])
    session = create_session()
    assert set(session.store.catalog.names) == set(names[50:])
    assert save_queued_answers(session, 20) == list_scored_images()


def test_session_restores_questions():
    create_session(["  Is it  big? ", "Which?", "which"])
    assert create_session(()).state.questions == ["Is it big?", "which"]


def test_training_requires_two_answers(names):
    session = create_session()
    save_answers(session, dict.fromkeys(names, "a"))
    with pytest.raises(PipelineError, match="another answer"):
        session.start_training()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "mlin"}, "--model mlin does not exist"),
        ({"questions": [" "]}, "Type the question"),
        ({"dataset": "vqa2"}, "--dataset does not apply"),
    ],
)
def test_session_rejects_invalid_argument(arguments, message):
    with pytest.raises(PipelineError, match=message):
        create_session(**arguments)
    assert not Path(DIRECTORY, "vqaflow-labels.csv").exists()
