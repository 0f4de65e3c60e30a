import pytest
from PIL import Image

from tests.support.labeling import (
    DIRECTORY,
    LABEL_FLAGS,
    QUESTION,
    create_session,
    run_until_idle,
    save_answers,
    write_images,
)
from tests.support.running import run_stage
from tests.support.shapes import draw_shape
from vqaflow.pipeline.features import worker
from vqaflow.pipeline.labeling.views import build_review_view

pytestmark = pytest.mark.usefixtures("in_process_workers")


@pytest.fixture
def decoded_files(monkeypatch):
    """The content of each image file that an extraction decodes in order to encode it."""
    files, decode_image = [], worker.decode_image

    def record_file(data):
        files.append(data)
        return decode_image(data)

    monkeypatch.setattr(worker, "decode_image", record_file)
    return files


def test_encoding_encodes_no_image_twice(decoded_files):
    colors = write_images(40)
    session = create_session()
    run_until_idle(session.encoding)
    assert len(decoded_files) == len(session.encoding.encoded) == 40

    save_answers(session, colors)
    run_stage("ExtractFeatures", dataset="custom", data_dir=DIRECTORY, **LABEL_FLAGS)
    restarted = create_session()
    run_until_idle(restarted.encoding)
    assert len(decoded_files) == 40
    assert (restarted.encoding.embeddings == session.encoding.embeddings).all()

    draw_shape("red", "circle", seed=-100).save(DIRECTORY / "photos/1.jpg")
    run_until_idle(create_session().encoding)
    assert len(decoded_files) == 41


def test_encoding_stops_at_candidate_limit(monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.labeling.encoding.MAX_CANDIDATES", 8)
    write_images(20)
    session = create_session()
    names = session.store.catalog.names
    (DIRECTORY / names[0]).write_text("corrupt")
    save_answers(session, {names[-1]: "red"})
    run_until_idle(session.encoding)
    assert session.encoding.encoded == {*names[1:9], names[-1]}
    assert session.queue.unreadable == {names[0]}


def test_ranking_orders_queue_by_embeddings():
    write_images(30)
    session = create_session()
    run_until_idle(session.encoding)
    run_until_idle(session.ranking)
    ranking = session.queue.ranking
    assert not any(map(session.store.is_scored, ranking))
    assert session.queue.refresh_lease("tab")[:4] == ranking[:4]


def test_review_lists_flipped_labels_until_kept():
    colors = {f"{index}.png": ("red", "blue")[index % 2] for index in range(60)}
    DIRECTORY.mkdir()
    for name, color in colors.items():
        Image.new("RGB", (8, 8), color).save(DIRECTORY / name)
    session = create_session()
    scored = next(filter(session.store.is_scored, colors))
    trained = next(name for name in colors if not session.store.is_scored(name))
    flipped = {name: {"red": "blue", "blue": "red"}[colors[name]] for name in (scored, trained)}
    save_answers(session, colors | flipped)
    run_until_idle(session.encoding)

    items = build_review_view(session)["items"]
    suggestions = {item["image"]: item["suggestion"] for item in items}
    assert suggestions == {trained: colors[trained], scored: ""}
    session.set_dismissed(scored, QUESTION, flipped[scored], is_dismissed=True)
    assert [item["image"] for item in build_review_view(session)["items"]] == [trained]
