import pytest

from tests.support.labeling import (
    DIRECTORY,
    QUESTION,
    create_session,
    make_change,
    read_label_rows,
    run_session_app,
    write_images,
)


@pytest.fixture
def client():
    write_images(30)
    with run_session_app(create_session()) as client:
        yield client


def get_queue(client, tab="first"):
    return client.post("/api/queue", json={"tab": tab}).json()


def list_queued_images(client, tab="first"):
    return [item["image"] for item in get_queue(client, tab)["items"]]


def post_changes(client, *changes):
    response = client.post("/api/actions", json={"changes": changes})
    assert response.ok, response.text
    return response.json()["conflicts"]


def test_actions_ignores_retry_and_reports_conflict(client):
    change = make_change("photos/0.jpg", "red")
    assert post_changes(client, change) == post_changes(client, change) == []
    assert post_changes(client, make_change("photos/0.jpg", "blue")) == ["photos/0.jpg"]
    assert [row["answer"] for row in read_label_rows()] == ["red"]
    assert get_queue(client)["answers"] == [[["red", 1]]]

    assert post_changes(client, make_change("photos/0.jpg", "", expected_answer="red")) == []
    assert read_label_rows() == []
    assert get_queue(client)["answers"] == [[]]


def test_actions_saves_nothing_of_invalid_request(client):
    for invalid in (make_change("photos/1.jpg", "a" * 2001), make_change("../other.jpg", "red")):
        changes = [make_change("photos/0.jpg", "red"), invalid]
        assert client.post("/api/actions", json={"changes": changes}).status_code == 400
        assert get_queue(client)["counts"]["labels"] == 0


def test_queue_gives_tabs_distinct_images(client):
    first, second = list_queued_images(client), list_queued_images(client, "second")
    assert len({*first, *second}) == 12
    post_changes(client, make_change(first[0], "red"))
    assert list_queued_images(client)[:5] == first[1:]


def test_queue_drops_skipped_and_unreadable_images(client):
    skipped, unreadable, *others = list_queued_images(client)
    dismissal = {"image": skipped, "question": QUESTION, "answer": "", "is_dismissed": True}
    client.post("/api/actions", json={"dismissal": dismissal})
    (DIRECTORY / unreadable).write_text("corrupt")
    assert client.get("/image", params={"name": unreadable}).status_code == 400
    assert list_queued_images(client)[:4] == others
    assert create_session().queue.list_open_questions(skipped) == []
    client.delete("/api/skipped")
    assert create_session().queue.list_open_questions(skipped) == [QUESTION]


def test_queue_reads_external_edit(client):
    post_changes(client, make_change("photos/0.jpg", "red"))
    [path] = DIRECTORY.glob("*.csv")
    path.write_bytes(path.read_bytes().replace(b"red", b"pink"))
    assert get_queue(client)["answers"] == [[["pink", 1]]]


def test_image_serves_only_listed_images(client):
    (DIRECTORY.parent / "outside.jpg").write_bytes((DIRECTORY / "photos/0.jpg").read_bytes())
    assert client.get("/image", params={"name": "photos/0.jpg"}).content[:2] == b"\xff\xd8"
    assert client.get("/image", params={"name": "../outside.jpg"}).status_code == 400


@pytest.mark.parametrize("header", [{"Origin": "http://other.test"}, {"Host": "other.test"}])
def test_actions_rejects_other_origin_and_host(client, header):
    body = {"changes": [make_change("photos/0.jpg", "red")]}
    assert not client.post("/api/actions", json=body, headers=header).ok
    assert get_queue(client)["counts"]["labels"] == 0


def test_training_says_how_many_labels_are_missing(client):
    post_changes(client, make_change("photos/0.jpg", "red"))
    assert client.post("/api/training").json() == {"error": "Label 19 more images to train."}
