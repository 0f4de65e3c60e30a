import base64
import gc
import json
import tracemalloc
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from prometheus_client.parser import text_string_to_metric_families

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from tests.support.serving import encode_base64, encode_png, post_form
from tests.support.web import run_app
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.server.api_key import API_KEY_VARIABLE, read_api_key
from vqaflow.pipeline.server.app import create_app
from vqaflow.pipeline.server.samples import Sample
from vqaflow.pipeline.server.schemas import MAX_QUESTIONS

BLUE_IMAGE = encode_png("blue")
BLUE_BASE64 = encode_base64(BLUE_IMAGE)
JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def predictor():
    return build_numpy_predictor()


@pytest.fixture(scope="module")
def client(predictor):
    with run_app(create_app(predictor, "127.0.0.1")) as client:
        yield client


def assert_error(response, status_code, message):
    assert response.status_code == status_code
    assert message in response.json()["error"]


def test_ask_returns_reply_and_figures_only_on_request(client, predictor):
    minimal = post_form(client, image=BLUE_IMAGE).json()
    assert minimal == predictor.ask(BLUE_IMAGE, QUESTION).to_dict()
    full = post_form(client, figure=["evidence", "attention"]).json()
    assert full.keys() - minimal.keys() == {"evidence", "panels"}
    assert full["evidence"]["url"].startswith("data:image/jpeg;base64,")
    assert [panel["label"] for panel in full["panels"]] == ["uniform (50%)"]


def test_ask_applies_top_and_choices(client):
    assert [item["answer"] for item in post_form(client, top=1).json()["answers"]] == ["red"]
    reply = post_form(client, image=BLUE_IMAGE, choices=['"teal, dark",green', "blue"]).json()
    answers = [item["answer"] for item in reply["answers"]]
    assert (answers[0], set(answers)) == ("blue", {"blue", "green", "teal, dark"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"question": ["Why?", "How?"]}, "question is repeated"),
        ({"top": [1, 2]}, "top is repeated"),
        ({"top": 0}, "top: Input should be greater than or equal to 1"),
        ({"topk": 3}, "topk: Extra inputs are not permitted"),
        ({"figure": "all"}, "'evidence' or 'attention'"),
        ({"question": None}, "question: Field required"),
        ({"question": " "}, "Ask a question of 1 to 100,000 characters"),
        ({"choices": "red,"}, "not a list of answers"),
        ({"choices": "a" * 200_000}, "at most 1000 characters"),
        ({"image": b"%PDF-1.7"}, "it is not an image"),
        ({"image": BLUE_IMAGE[:60]}, "cannot be read"),
    ],
)
def test_ask_rejects_invalid_field(client, fields, message):
    assert_error(post_form(client, **fields), 400, message)


def test_ask_requires_exactly_one_image_file(client):
    question = {"question": QUESTION}
    assert_error(client.post("/ask", data=question), 400, "has no image")
    assert_error(client.post("/ask", data=question | {"image": "a.png"}), 400, "has no image")
    two_images = [("image", BLUE_IMAGE)] * 2
    assert_error(client.post("/ask", data=question, files=two_images), 400, "image is repeated")


def test_predict_answers_json_and_multipart_alike(client, predictor):
    questions = ["Why?", QUESTION, "Why?"]
    replies = [predictor.ask(BLUE_IMAGE, question, 2).to_dict() for question in questions]
    form_response = post_form(client, "/v1/predict", BLUE_IMAGE, question=questions, top=2)
    assert form_response.json() == {"predictions": replies}
    wrapped_base64 = base64.encodebytes(BLUE_IMAGE).decode()
    for image in (BLUE_BASE64, wrapped_base64, f"data:image/png;base64,{BLUE_BASE64}"):
        body = {"image": image, "questions": questions, "top": 2}
        assert client.post("/v1/predict", json=body).json() == {"predictions": replies}


@pytest.mark.parametrize(
    ("body", "status_code", "message"),
    [
        ('{"image": ', 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ("[]", 400, "must be a JSON object"),
        ('{"top": 1, "top": 2}', 400, "top is repeated"),
        ({"image": "photos/a.png"}, 400, "reads no paths"),
        ({"image": 7}, 400, "base64"),
        ({"image": [0] * 100_001}, 413, "Send the image as base64"),
        ({"questions": []}, 400, "at least 1 item"),
        ({"questions": ["Why?"] * (MAX_QUESTIONS + 1)}, 400, "at most 64 items"),
        ({"questions": ["Why?", "\0"]}, 400, "NUL"),
        ({"questions": ["\ud800"]}, 400, "UTF-8"),
        ({"choices": ["\ud800"]}, 400, "choices.0: Input should be a valid string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_predict_rejects_invalid_json(client, body, status_code, message):
    if isinstance(body, dict):
        body = json.dumps({"image": BLUE_BASE64, "questions": [QUESTION]} | body)
    assert_error(client.post("/v1/predict", data=body, headers=JSON_HEADERS), status_code, message)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=2), values),
    max_leaves=4,
)
FIELD_NAMES = st.sampled_from(["image", "questions", "question", "top", "choices", "\udc80"])


@settings(max_examples=30)
@given(st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=2))
def test_predict_answers_or_rejects_any_json_values(client, fields):
    body = json.dumps({"image": BLUE_BASE64, "questions": [QUESTION]} | fields)
    response = client.post("/v1/predict", data=body, headers=JSON_HEADERS)
    result = response.status_code, *response.json()
    assert result in ((200, "predictions"), (400, "error"))


@pytest.mark.parametrize("path", ["/ask", "/preview"])
def test_rejected_uploads_are_freed_without_garbage_collection(client, path):
    upload_size = 500_000
    question = QUESTION if path == "/ask" else None
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(12):
            response = post_form(client, path, bytes(upload_size), question=question)
            assert_error(response, 400, "not an image")
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sum(trace.size >= upload_size for trace in traces) < 6  # the last request's copies


def test_openapi_describes_requests_and_every_response_key(client):
    schema = client.get("/openapi.json").json()
    assert schema["paths"].keys() == {"/ask", "/v1/predict", "/health", "/metrics"}
    content = schema["paths"]["/v1/predict"]["post"]["requestBody"]["content"]
    assert content.keys() == {"application/json", "multipart/form-data"}
    assert content["application/json"]["schema"]["required"] == ["image", "questions"]
    reply = post_form(client, figure=["evidence", "attention"]).json()
    schemas = schema["components"]["schemas"]
    assert schemas["AskResponse"]["properties"].keys() == reply.keys()
    assert schemas["EvidenceSchema"]["properties"].keys() == reply["evidence"].keys()


def test_metrics_count_requests_and_answers(predictor):
    with run_app(create_app(predictor, "127.0.0.1")) as client:
        post_form(client, "/v1/predict", question=[QUESTION, QUESTION, "Why?"])
        post_form(client, top=0)
        post_form(client, headers={"Host": "other.example"})
        client.get("/missing")
        families = text_string_to_metric_families(client.get("/metrics").text)
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {
        ("vqaflow_requests_total", "/v1/predict", "200"): 1,
        ("vqaflow_requests_total", "/ask", "400"): 2,
        ("vqaflow_requests_total", "other", "404"): 1,
        ("vqaflow_request_duration_seconds_count", "/ask"): 2,
        ("vqaflow_answers_total", "sure"): 2,
        ("vqaflow_answers_total", "out_of_distribution"): 1,
        ("vqaflow_batch_size_count",): 1,
        ("vqaflow_queue_length",): 0,
    }
    assert {key: values[key] for key in expected} == expected


def test_api_key_protects_every_route_but_health_and_schema(predictor):
    with run_app(create_app(predictor, api_key="s3:cret")) as client:
        assert client.get("/health").json() == {"status": "ok"}
        assert client.get("/openapi.json").ok
        for authorization in (None, "Bearer s3", "Bearer é", "Bearer ", "Basic !", "s3:cret"):
            headers = {"Authorization": authorization}
            for path in ("/", "/metrics", "/samples/0"):
                assert client.get(path, headers=headers).status_code == 401
            for path in ("/ask", "/v1/predict", "/preview"):
                assert post_form(client, path, headers=headers).status_code == 401
        assert post_form(client, headers={"Authorization": "Bearer s3:cret"}).json()["sure"]
        assert client.get("/", auth=("anyone", "s3:cret")).ok


@pytest.mark.parametrize("value", ["", "key\n", "clé"])
def test_read_api_key_rejects_unusable_value(monkeypatch, value):
    monkeypatch.setenv(API_KEY_VARIABLE, value)
    with pytest.raises(PipelineError, match="unset it"):
        read_api_key()


def test_server_without_table_stores_nothing(client):
    assert post_form(client, "/corrections", answer="green").status_code == 404
    assert 'id="correction"' not in client.get("/").text
    assert post_form(client).ok
    assert list(Path().iterdir()) == []


def test_sample_has_upright_pixels_and_no_metadata(predictor):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 3, ExifTags.Base.Artist: "private name"})
    original = BytesIO()
    Image.fromarray(pixels).save(original, "PNG", exif=exif)
    with run_app(create_app(predictor, samples=[Sample(original.getvalue(), [])])) as client:
        key = client.get("/").text.partition('<button type="button" value="')[2][:64]
        data = base64.b64decode(client.get(f"/samples/{key}").json()["image"])
        assert_error(client.get("/samples/0"), 404, "Reload the page")
    assert b"private name" in original.getvalue()
    assert b"private name" not in data
    assert (np.asarray(Image.open(BytesIO(data))) == pixels[::-1, ::-1]).all()
