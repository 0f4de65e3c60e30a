from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.custom_data import write_placeholder_images
from tests.support.labeling import DIRECTORY, create_session, run_until_idle, save_answers
from tests.support.processes import wait_until
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.reply import Answer
from vqaflow.pipeline.labeling.suggestions import select_choices
from vqaflow.pipeline.labeling.views import build_grid_view, build_queue_view

pytestmark = pytest.mark.usefixtures("in_process_workers")
LOAD_ANSWERER = "vqaflow.pipeline.inference.loading.load_answerer"


class FirstChoiceAnswerer:
    """Answers with the first choice, or with "free" if there are none."""

    def ask_many(self, requests):
        answers = [next(iter(request.choices), "free") for request in requests]
        return [SimpleNamespace(answers=[Answer(answer, 0.5)]) for answer in answers]


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(LOAD_ANSWERER, lambda *_: FirstChoiceAnswerer())
    write_placeholder_images(DIRECTORY, {f"{index}.png": index for index in range(30)})
    return create_session(model="zero-shot")


def test_suggestions_omit_scored_images(session):
    build_queue_view(session, "tab")
    run_until_idle(session.suggesting)
    items = build_queue_view(session, "tab")["items"]
    assert {(item["is_scored"], item["suggestion"]) for item in items} == {
        (False, "free"),
        (True, ""),
    }
    catalog = session.store.catalog
    [group] = build_grid_view(session)["groups"]
    assert group["count"] == len(catalog.names) - len(catalog.drawn_names)
    assert catalog.drawn_names.isdisjoint(item["image"] for item in group["items"])


def test_suggestions_adopt_recurring_answers(session):
    run_until_idle(session.suggesting)
    save_answers(session, {f"{index}.png": ("ok", "broken")[index % 2] for index in range(6)})
    run_until_idle(session.suggesting)
    assert [group["answer"] for group in build_grid_view(session)["groups"]] == ["broken"]


@pytest.mark.parametrize("counts", [{"yes": 9}, {"cat": 2, "dog": 1, "bus": 1}])
def test_select_choices_leaves_open_question_unrestricted(counts):
    assert select_choices(Counter(counts)) == ()


def test_queue_reports_model_that_cannot_be_loaded(session, monkeypatch):
    def fail_loading(*_):
        raise PipelineError("The hub is unreachable.")

    monkeypatch.setattr(LOAD_ANSWERER, fail_loading)
    session.suggesting.start()
    wait_until(lambda: session.suggesting.error)
    session.suggesting.stop()
    view = build_queue_view(session, "tab")
    assert view["suggestions"]["error"] == "The hub is unreachable."
    assert len(view["items"]) == 6
