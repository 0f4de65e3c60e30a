"""The report and the page of `vqaflow serve`, in a real browser."""

import base64
import csv
import re
import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import urlsplit

import h5py
import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect

from tests.support.numpy_backend import QUESTION, NumpyBackend, build_numpy_predictor
from tests.support.processes import BIN_DIRECTORY, start_process, wait_until
from tests.support.running import FAST_FLAGS, run_stage
from tests.support.serving import GatedAnswerer, encode_png
from tests.support.shapes import write_csv, write_shape_images
from tests.support.web import NARROW_VIEWPORT, assert_page_intact, run_app
from vqaflow.pipeline.cli import main, serve
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.report.charts import COLORS
from vqaflow.pipeline.server import app as server_app
from vqaflow.pipeline.server import hosting
from vqaflow.pipeline.server.app import create_app
from vqaflow.pipeline.server.corrections import open_correction_table
from vqaflow.pipeline.server.samples import Sample
from vqaflow.pipeline.stages.report import ReportStage

INJECTED_QUESTION = (
    '</h3><script>window.hacked = 1</script><img src=x onerror="window.hacked = 1">?'
)
INJECTED_ANSWER = '"><script>window.hacked = 2</script>'


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    rows = write_shape_images(directory / "mine", 6)
    injection_rows = [[image, INJECTED_QUESTION, INJECTED_ANSWER] for image, *_ in rows[::2]]
    write_csv(directory / "mine/train.csv", injection_rows + rows)
    write_csv(
        directory / "mine/val.csv",
        [*injection_rows[:2], [rows[0][0], "<b>Why?", f"not {INJECTED_ANSWER}"]],
    )
    flags = {"data_dir": directory / "mine", "work_dir": directory / "work", "learning_rate": 0.01}
    run_stage(dataset="custom", model="mlin,qbn", epochs=60, **flags)
    return directory / "work/runs/latest"


@pytest.fixture(scope="module")
def predictor():
    long_questions = ["Why" * count for count in (9, 10, 11)]
    base = build_numpy_predictor(["Which shape is this?", INJECTED_QUESTION, *long_questions])
    metadata = replace(base.metadata, repeated_questions=[QUESTION])
    return Predictor(NumpyBackend(metadata), base.uncertainty)


def create_page_app(predictor, colors=("green", "blue"), **options):
    samples = [Sample(encode_png(color), [INJECTED_QUESTION]) for color in colors]
    return create_app(predictor, "127.0.0.1", samples, **options)


@pytest.fixture(scope="module")
def url(predictor):
    """The page's URL, on a server that runs in this process."""
    with run_app(create_page_app(predictor)) as client:
        yield client.url


@pytest.fixture
def received_images(predictor, monkeypatch):
    """The bytes of each image file that reaches the model."""
    images = []

    def record_images(requests, ask_many=predictor.ask_many):
        images.extend(request.image for request in requests)
        return ask_many(requests)

    monkeypatch.setattr(predictor, "ask_many", record_images)
    return images


def write_solid_image(name, color):
    Path(name).write_bytes(encode_png(color))
    return Path(name)


def submit_question(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def submit_and_wait_for_answer(page, question):
    submit_question(page, question)
    expect(page.locator("#answers li").first).to_be_visible()
    expect(page.locator("#reply-title")).to_have_text(question)


def dispatch_file_event(page, event, name, data, text=""):
    """Dispatch a paste or drop event that carries a file, and `text` if that is not empty."""
    script = """([event, name, bytes, text]) => {
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(bytes)], name));
        if (text) files.setData("text/plain", text);
        dispatchEvent(event === "paste"
            ? new ClipboardEvent(event, { clipboardData: files })
            : new DragEvent(event, { dataTransfer: files }));
    }"""
    page.evaluate(script, [event, name, list(data), text])


def test_report_is_self_contained_shows_both_models_and_escapes_text(run_directory, page):
    address = Path(shutil.copy(run_directory / "report.html", ".")).absolute().as_uri()
    page.goto(address)
    expect(page.locator(".headline")).to_have_text(["66.67%", "66.67%"])
    for text in (
        INJECTED_QUESTION,
        INJECTED_ANSWER,
        f"not {INJECTED_ANSWER}",
        "Type prior",
        "95% interval",
        "detr-resnet",
    ):
        expect(page.get_by_text(text).first).to_be_visible()
    for text in ("summary 6", "block 1"):
        expect(page.get_by_text(text).first).to_be_hidden()
    for summary in page.locator("summary").all():
        summary.click()
    for text in ("summary 6", "block 1"):
        expect(page.get_by_text(text).first).to_be_visible()
    navigation_entries = page.locator("nav a").evaluate_all(
        "all => all.map(a => [a.hash.slice(1), a.text])"
    )
    assert navigation_entries == page.locator("h2").evaluate_all(
        "all => all.map(h => [h.id, h.textContent])"
    )
    assert len(navigation_entries) == 12
    charts = page.locator("img.chart").evaluate_all("all => all.map(i => i.naturalWidth && i.src)")
    svg_sources = [base64.b64decode(url.partition(",")[2]).decode() for url in charts]
    assert len(svg_sources) >= 3
    assert {tuple(c in svg for c in COLORS) for svg in svg_sources} == {(True, True, False, False)}
    expect(page.locator("script")).to_have_count(0)
    assert page.requested_urls == [address]
    assert_page_intact(page)
    cells = page.locator("td:visible").evaluate_all(
        "all => all.map(c => c.getBoundingClientRect())"
    )
    assert all(cell["right"] <= 390 and cell["width"] > 60 for cell in cells)


def test_report_lists_weakest_types_and_draws_validation_curve(run_directory, page, monkeypatch):
    shutil.copytree(run_directory.parents[2] / "mine", "mine")
    with open("mine/train.csv", encoding="utf-8") as file:
        rows = [row for row in csv.reader(file) if row[1].startswith(("What", "Which"))]
    assert rows[0] == ["photos/0.jpg", "What colour is it?", "red"]
    write_csv("mine/val.csv", [[*rows[0][:2], "green"], [*rows[2][:2], "mauve"], *rows[3:5]])
    with h5py.File(shutil.copy(run_directory / "model.h5", "model.h5"), "r+") as file:
        for name, values in {"accuracy": [0.2, 0.6, 0.5], "loss": [2, 1, 1.5]}.items():
            file["curves"].pop(f"held_out_{name}", None)
            file[f"curves/held_out_{name}"] = np.array(values, float)
        file.attrs["chosen_epoch"] = 2
    flags = {"dataset": "custom", "data_dir": "mine", "use_model": "model.h5", "device": "cpu"}
    run_stage("ScoreModel", **dict.fromkeys(FAST_FLAGS) | flags)
    load_encoder_mock = Mock(side_effect=OSError("The weights have moved."))
    monkeypatch.setattr(
        "vqaflow.pipeline.inference.backends.torch_encoders.load_encoder", load_encoder_mock
    )
    page.set_content(ReportStage(make_plans(resolve_settings(flags))).render())
    assert load_encoder_mock.called
    expect(page.get_by_text("outlined part").first).to_be_visible()
    types = page.locator("#types ~ .card").first.locator("tbody tr")
    expect(types.first).to_have_text(re.compile(r"what colour.*\(3\).*33.33\s*2 wrong", re.S))
    expect(types.last).to_have_text(re.compile(r"which shape.*100.00\s*0 wrong", re.S))
    expect(page.get_by_text("epoch 2 was chosen")).to_be_visible()
    expect(page.get_by_alt_text("Accuracy, %, on the validation set")).to_be_visible()


def test_serve_command_shows_answer_and_evidence_after_two_clicks(run_directory, page):
    with start_process(
        [BIN_DIRECTORY / "vqaflow", "serve", run_directory / "model.h5", "--port", "0"]
    ) as server:
        wait_until(lambda: "http://" in Path("log.txt").read_text(), server)
        url = re.search(r"http://127\.0\.0\.1:\d+/", Path("log.txt").read_text())[0]
        page.goto(url)
        expect(page.get_by_text("picks one of 7 answers")).to_contain_text("circle")
        submit_question(page, "Why?")
        expect(page.locator("#reply-status")).to_have_text("Choose an image first.")
        page.get_by_role("button", name="Example 1").click()
        page.get_by_role("button", name=INJECTED_QUESTION).click()
        expect(page.locator("#answers li").first).to_contain_text(INJECTED_ANSWER)
        expect(page.locator("#reply-title")).to_have_text(INJECTED_QUESTION)
        expect(page.locator("#result img")).to_have_count(1)
        page.get_by_text("Attention panels").click()
        expect(page.locator("#panels figcaption")).to_contain_text(["block 1", "answer"])
        assert all(address.startswith(url) for address in page.requested_urls)
        assert_page_intact(page)
        assert requests.get(url, headers={"Host": "other.example"}).status_code == 400
    assert "Traceback" not in Path("log.txt").read_text()


def test_page_submits_last_selected_file(url, page, received_images):
    first = write_solid_image("a.png", "red")
    second = write_solid_image("b.png", "blue")
    page.goto(url)
    page.locator("#image").set_input_files(first)
    dispatch_file_event(page, "paste", second.name, second.read_bytes())
    submit_and_wait_for_answer(page, "Pasted?")
    assert received_images[-1] == second.read_bytes()
    # A browser fires no change event when its input's current file is selected again.
    expect(page.locator("#image")).to_have_value("")
    page.locator("#image").set_input_files(first)
    submit_and_wait_for_answer(page, "Chosen again?")
    original_bytes = first.read_bytes()
    assert received_images[-1] == original_bytes
    write_solid_image(first, "green")
    submit_and_wait_for_answer(page, "Saved again?")
    assert received_images[-1] == original_bytes
    page.locator("#image").set_input_files(first)
    submit_and_wait_for_answer(page, "Saved and chosen again?")
    assert received_images[-1] == first.read_bytes() != original_bytes


def test_page_shows_pending_state_and_discards_stale_reply(url, page):
    page.goto(url)
    page.get_by_role("button", name="Example 1").click()
    submit_and_wait_for_answer(page, "First?")
    expect(page.locator("#evidence img")).to_be_visible()
    delayed_routes = []
    page.route("**/ask", lambda route: delayed_routes.append(route), times=1)
    submit_question(page, "Second?")
    expect(page.locator("#reply-status")).to_have_text("Thinking…")
    expect(page.locator("#answers li, #evidence img")).to_have_count(0)
    submit_and_wait_for_answer(page, "Third?")
    delayed_routes[0].fulfill(json={"question": "Second?", "answers": []})
    expect(page.locator("#evidence img")).to_be_visible()
    expect(page.locator("#reply-title")).to_have_text("Third?")


@pytest.mark.parametrize("doubts", [[], ["It is <b>dark."]], ids=len)
def test_page_shows_abstention_reasons_first(url, page, predictor, monkeypatch, doubts):
    reply = replace(predictor.ask(write_solid_image("a.png", "red"), "Why?"), doubts=doubts)
    monkeypatch.setattr(predictor, "ask_many", lambda _: [reply])
    page.goto(url)
    page.get_by_role("button", name="Example 1").click()
    submit_and_wait_for_answer(page, "Why?")
    expected_header = ["Not sure", *doubts] if doubts else []
    lines = list(filter(None, page.locator("#reply").inner_text().splitlines()))
    assert lines[: len(expected_header) + 2] == ["Why?", *expected_header, reply.answer]
    expect(page.locator("#answers .probability, #answers .bar")).to_have_count(0)  # "Why?" is OOD


def test_page_keeps_controls_visible_on_narrow_screen_and_enlarges_small_image(url, page):
    page.set_viewport_size({"width": 320, "height": 568})
    page.goto(url)
    page.locator("#image").set_input_files(write_solid_image(f"{'long' * 50}.png", "red"))
    expect(page.locator("#preview")).to_be_visible()
    expect(page.locator("#ask")).to_be_in_viewport(ratio=1)
    screenshot = Image.open(BytesIO(page.locator("#drop").screenshot())).convert("RGB")
    assert (np.array(screenshot)[..., 1] < 20).sum() > 100**2
    submit_and_wait_for_answer(page, "What colour is it?")
    expect(page.locator("#ask")).to_be_in_viewport(ratio=1)
    expect(page.locator("#answers li").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_page_rejects_non_image_file_on_selection(url, page, received_images):
    page.goto(url)
    page.get_by_role("button", name="Example 1").click()
    dispatch_file_event(page, "drop", "paper.pdf", b"%PDF-1.7")
    expect(page.locator("#image-status")).to_contain_text("not an image")
    submit_question(page, "Why?")
    expect(page.locator("#reply-status")).to_have_text("Choose an image first.")
    assert received_images == []


def test_page_uses_shown_example_after_restart_with_other_images(page, predictor):
    with run_app(create_page_app(predictor, ["blue", "lime"])) as client:
        page.goto(client.url)
        page.get_by_role("button", name="Example 1").click()
        expect(page.locator("#preview")).to_be_visible()
    with run_app(create_page_app(predictor, ["red", "red"]), urlsplit(client.url).port):
        submit_and_wait_for_answer(page, QUESTION)
        expect(page.locator("#answers li").first).to_contain_text("blue")
        page.get_by_role("button", name="Example 2").click()
        expect(page.locator("#image-status")).to_contain_text("no longer has this example")
        expect(page.locator("#preview")).to_be_hidden()


def test_page_keeps_file_selected_while_server_is_down(page, predictor):
    app = create_page_app(predictor)
    with run_app(app) as client:
        page.goto(client.url)
    page.locator("#image").set_input_files(write_solid_image("a.png", "blue"))
    expect(page.locator("#image-status")).to_contain_text("a.png is selected. The server did not")
    page.wait_for_function("() => document.querySelector('#preview').naturalWidth === 32")
    submit_question(page, QUESTION)
    expect(page.locator("#reply-status")).to_contain_text("The server did not respond")
    with run_app(app, urlsplit(client.url).port):
        submit_and_wait_for_answer(page, QUESTION)
        expect(page.locator("#answers li").first).to_contain_text("blue")
        expect(page.locator("#image-status")).to_have_text("a.png")


def test_page_times_out_hung_request(url, page):
    page.clock.install()
    page.goto(url)
    page.get_by_role("button", name="Example 1").click()
    page.route("**/ask", lambda _: None, times=1)
    with page.expect_request("**/ask"):
        submit_question(page, QUESTION)
    page.clock.fast_forward("01:01")
    expect(page.locator("#reply-status")).to_contain_text("did not respond within 60 seconds")
    submit_and_wait_for_answer(page, QUESTION)


def test_page_ignores_image_that_comes_with_pasted_text(url, page):
    page.goto(url)
    for name, text in [("a.png", "/photos/a.png"), ("b.png", "file:///my%20b%2Epng")]:
        dispatch_file_event(page, "paste", name, encode_png("blue"), text)
        expect(page.locator("#image-status")).to_have_text(name)
    dispatch_file_event(page, "paste", "image.png", encode_png("red"), QUESTION)
    submit_and_wait_for_answer(page, QUESTION)
    expect(page.locator("#answers li").first).to_contain_text("blue")


def test_page_keeps_answer_visible_after_long_question(url, page):
    page.set_viewport_size(NARROW_VIEWPORT)
    page.goto(url)
    page.get_by_role("button", name="Example 1").click()
    submit_and_wait_for_answer(page, " ".join(f"word{index}" for index in range(900)))
    expect(page.locator("#answers li").first).to_be_in_viewport(ratio=1)
    assert_page_intact(page)


def test_page_offers_nearest_trained_wording(url, page):
    page.goto(url)
    page.get_by_role("button", name="Example 2").click()
    submit_and_wait_for_answer(page, "What colour is it?")
    page.locator("#nearest").get_by_role("button", name=QUESTION).click()
    expect(page.locator("#answers.sure li").first).to_contain_text("blue")
    expect(page.locator("#nearest")).to_be_hidden()


def test_page_draws_evidence_of_model_without_metadata_only_on_request(page):
    answerer = GatedAnswerer()
    answerer.gate.set()
    with run_app(create_page_app(answerer)) as client:
        page.goto(client.url)
        page.get_by_role("button", name="Example 2").click()
        submit_and_wait_for_answer(page, QUESTION)
        expect(page.locator("#evidence > *")).to_have_count(0)
        page.get_by_text("Evidence", exact=True).click()
        expect(page.locator("#evidence img")).to_be_visible()
        assert_page_intact(page)


def test_page_saves_correction_of_shown_reply(page, predictor):
    table = open_correction_table(Path("photos"))
    with run_app(create_page_app(predictor, correction_table=table)) as client:
        page.goto(client.url)
        page.get_by_role("button", name="Example 2").click()
        submit_and_wait_for_answer(page, QUESTION)
        page.get_by_label("Question").fill("Typed, but not asked?")
        page.get_by_label("Wrong?").fill(INJECTED_ANSWER)
        page.keyboard.press("Enter")
        expect(page.locator("#correction-status")).to_contain_text("needs 19 more")
        assert_page_intact(page)
    [label] = table.labels.values()
    assert label[1:] == (QUESTION, INJECTED_ANSWER, "blue", "train")
    assert Path("photos", label.image).read_bytes() == encode_png("blue")


def test_serve_command_offers_run_images_on_loopback_or_on_request(
    run_directory, predictor, monkeypatch, capsys
):
    def get_served_samples(model, *flags, is_loopback):
        address = "127.0.0.1" if is_loopback else None
        monkeypatch.setattr(hosting, "get_loopback_address", lambda _: address)
        main(["serve", str(model), "--port", "0", *map(str, flags)])
        _, _, samples = create_app_mock.call_args.args
        return {sample.data for sample in samples}

    create_app_mock = Mock()
    photos = run_directory.parents[2] / "mine/photos"
    monkeypatch.setattr(server_app, "create_app", create_app_mock)
    monkeypatch.setattr(hosting, "run_server", Mock())
    monkeypatch.setattr(serve, "load_model_argument", lambda _: predictor)
    evaluation_images = {(photos / name).read_bytes() for name in ("0.jpg", "1.jpg")}
    assert get_served_samples(run_directory / "model.h5", is_loopback=True) == evaluation_images
    assert get_served_samples(run_directory / "model.h5", is_loopback=False) == set()
    assert (
        get_served_samples(shutil.copy(run_directory / "model.h5", "."), is_loopback=True) == set()
    )
    assert (
        get_served_samples("model.h5", "--pictures", run_directory, is_loopback=False)
        == evaluation_images
    )
    assert len(get_served_samples("model.h5", "--pictures", photos, is_loopback=False)) == 6
    Path("broken.png").write_text("not an image")
    with pytest.raises(SystemExit, match="1"):
        get_served_samples("model.h5", "--pictures", ".", is_loopback=True)
    assert "contains no readable image" in capsys.readouterr().err
