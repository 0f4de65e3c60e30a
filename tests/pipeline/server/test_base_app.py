import socket
from urllib.parse import urlsplit

import pytest
from fastapi import Request
from pydantic import BaseModel

from tests.support.web import run_app
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.server import guard
from vqaflow.pipeline.server.base_app import create_base_app

MAX_BODY_BYTES = 1000


class Label(BaseModel):
    index: int


@pytest.fixture(scope="module")
def client():
    app = create_base_app("127.0.0.1", writes_files=True, max_body_bytes=MAX_BODY_BYTES)

    @app.api_route("/length", methods=["GET", "POST"])
    async def get_length(request: Request):
        return len(await request.body())

    @app.post("/label")
    def add_label(label: Label):
        raise PipelineError(f"No image {label.index} in caf\udce9/.")

    with run_app(app) as client:
        yield client


@pytest.mark.parametrize(
    ("method", "headers", "expected_status"),
    [
        ("POST", {}, 200),
        ("POST", {"Host": "LocalHost:8000", "Origin": "http://LocalHost:8000"}, 200),
        ("GET", {"Host": "other.example"}, 400),
        ("GET", {"Host": "localhost.other.example"}, 400),
        ("POST", {"Origin": "http://other.example"}, 403),
        ("POST", {"Host": "localhost:8000", "Origin": "http://localhost:8001"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_guard_rejects_other_hosts_and_origins(client, method, headers, expected_status):
    response = client.request(method, "/length", headers=headers)
    assert response.status_code == expected_status
    assert response.ok or response.json().keys() == {"error"}


@pytest.mark.parametrize("make_body", [bytes, lambda size: iter([b"a", bytes(size - 1)])])
def test_guard_limits_declared_and_chunked_body(client, make_body):
    assert client.post("/length", data=make_body(MAX_BODY_BYTES)).json() == MAX_BODY_BYTES
    for path in ("/length", "/label"):
        response = client.post(path, data=make_body(MAX_BODY_BYTES + 1))
        assert response.status_code == 413
        assert "exceeds 0.001 MB" in response.json()["error"]


def test_guard_times_out_stalled_body(client, monkeypatch):
    monkeypatch.setattr(guard, "BODY_TIMEOUT_SECONDS", 0.01)
    with socket.create_connection(("127.0.0.1", urlsplit(client.url).port)) as connection:
        connection.sendall(
            b"POST /length HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\na"
        )
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_base_app_reports_errors_as_json(client):
    invalid = client.post("/label", json={"index": "one"})
    assert invalid.status_code == 400
    assert "index: Input should be a valid integer" in invalid.json()["error"]
    rejected = client.post("/label", json={"index": 7})
    assert (rejected.status_code, rejected.json()) == (400, {"error": r"No image 7 in caf\udce9/."})
    assert client.get("/docs").json() == {"error": "Not Found"}


def test_create_base_app_requires_loopback_to_write_files():
    with pytest.raises(PipelineError, match="loopback only"):
        create_base_app(None, writes_files=True)
