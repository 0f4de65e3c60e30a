"""`vqaflow serve` in a subprocess without torch, under bad requests and signals."""

import json
import signal
from pathlib import Path

import pytest

from benchmarks.http_load import connect_to_port, encode_request, read_response, start_server
from benchmarks.server_stress import WEIGHT_BY_TYPE, compute_cases, run_stress_test
from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from tests.support.processes import is_listening, wait_until
from tests.support.serving import NUMPY_SERVE_COMMAND, encode_png, post_form
from tests.support.web import Client

REPOSITORY_DIRECTORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _subprocess_environment(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_DIRECTORY))
    # A shell's background jobs ignore SIGINT. Children inherit SIG_IGN, but not a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def test_server_answers_concurrent_clients_correctly_among_bad_requests(capfd):
    images = [encode_png(color) for color in ("red", "lime", "blue", "#d00", "#0d0", "#00d")]
    cases = compute_cases(build_numpy_predictor(), images, [QUESTION, "Why?"])
    with start_server([*NUMPY_SERVE_COMMAND, "--corrections", "photos"]) as server:
        result = run_stress_test(server.port, cases, request_count=200)
        client = Client(f"http://127.0.0.1:{server.port}/")
        assert client.get("/").ok
        assert post_form(client, figure=["evidence", "attention"]).ok
        assert post_form(client, "/corrections", answer="crimson").ok
    assert (result.failures, result.server_error_count) == ([], 0)
    assert {label.partition(":")[0] for label in result.response_counts} == set(WEIGHT_BY_TYPE)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("signal_number", "exit_code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)]
)
def test_signal_finishes_accepted_request(signal_number, exit_code, capfd):
    headers, _, body = encode_request(encode_png("blue"), [QUESTION]).partition(b"\r\n\r\n")
    with start_server(NUMPY_SERVE_COMMAND) as server, connect_to_port(server.port) as connection:
        connection.sendall(headers + b"\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")  # the request is accepted
        server.process.send_signal(signal_number)
        wait_until(lambda: not is_listening(server.port), server.process)
        connection.sendall(body)
        _, response = read_response(connection)
        assert server.process.wait() == exit_code
    assert json.loads(response)["predictions"][0]["answers"][0]["answer"] == "blue"
    assert capfd.readouterr().err == ""
