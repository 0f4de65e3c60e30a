import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from benchmarks.http_load import encode_request
from tests.support.numpy_backend import QUESTION
from tests.support.processes import wait_until
from tests.support.serving import GatedAnswerer, encode_png, post_form
from tests.support.web import Client, run_app
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.answerer import AskRequest
from vqaflow.pipeline.server import batching, guard
from vqaflow.pipeline.server.app import create_app
from vqaflow.pipeline.server.batching import Batcher, Job

COLORS = ["red", "lime", "blue"]
ANSWERS = ["red", "green", "blue"]


@pytest.fixture
def answerer():
    answerer = GatedAnswerer()
    answerer.predictor.ask(encode_png("red"), QUESTION)  # loads Pillow's plugins
    yield answerer
    answerer.gate.set()


def make_job(image, *questions, is_slow=False):
    def serialize(replies):
        return [(reply.question, reply.answer) for reply in replies]

    return Job(image, [AskRequest(image, text) for text in questions], serialize, is_slow)


def run_queued_jobs(answerer, jobs):
    """Queue `jobs` while the model is busy, and return the batches in which it gets them."""
    batcher = Batcher(answerer, len(jobs), lambda _: None)
    batcher.submit_job(make_job(encode_png("red"), "First?"))
    wait_until(lambda: answerer.batches)
    futures = [batcher.submit_job(job) for job in jobs]
    answerer.gate.set()
    for future in futures:
        future.exception()
    return answerer.batches[1:]


def test_batcher_joins_waiting_jobs_and_returns_each_its_replies(answerer):
    jobs = [make_job(encode_png(COLORS[i % 3]), f"A{i}?", f"B{i}?") for i in range(20)]
    assert list(map(len, run_queued_jobs(answerer, jobs))) == [32, 8]
    for i, job in enumerate(jobs):
        assert job.future.result() == [(f"A{i}?", ANSWERS[i % 3]), (f"B{i}?", ANSWERS[i % 3])]


def test_batcher_fails_only_bad_jobs(answerer):
    jobs = [make_job(encode_png(COLORS[i % 3]), f"{i}?") for i in range(8)]
    jobs[2] = make_job(encode_png("red")[:60], "Truncated?")
    jobs[7] = make_job(encode_png("red"), "Crash?")
    assert len(run_queued_jobs(answerer, jobs)[0]) == 8
    assert isinstance(jobs[2].future.exception(), PipelineError)
    assert isinstance(jobs[7].future.exception(), RuntimeError)
    for i in (0, 1, 3, 4, 5, 6):
        assert jobs[i].future.result() == [(f"{i}?", ANSWERS[i % 3])]


def test_batcher_separates_slow_large_and_unreadable_jobs(answerer, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_PIXELS", 3 * 32 * 32)
    small = encode_png("red")
    jobs = [make_job(small, name, is_slow=name == "c") for name in "abcdefg"]
    jobs += [make_job(b"junk", "h"), make_job(small, "i"), make_job(encode_png(0, (99, 99)), "j")]
    batches = run_queued_jobs(answerer, jobs)
    assert ["".join(batch) for batch in batches] == ["ab", "c", "def", "g", "h", "i", "j"]


@contextmanager
def run_busy_server(answerer, **options):
    """Yield a client of a server whose model is busy, and a function that posts concurrently."""
    with run_app(create_app(answerer, **options)) as client, ThreadPoolExecutor(4) as pool:

        def post_concurrently(**fields):
            return pool.submit(post_form, Client(client.url), **fields)

        post_concurrently(question="First?")
        wait_until(lambda: answerer.batches)
        try:
            yield client, post_concurrently
        finally:
            answerer.gate.set()


def wait_for_queue_length(client, length):
    wait_until(lambda: f"vqaflow_queue_length {length}.0" in client.get("/metrics").text)


def test_server_responds_503_to_full_queue_and_finishes_accepted_requests(answerer):
    with run_busy_server(answerer, max_queue_length=2) as (client, post_concurrently):
        good, bad = post_concurrently(), post_concurrently(question="Crash?")
        wait_for_queue_length(client, 2)
        rejected = post_form(client)
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
        assert "--max-queue" in rejected.json()["error"]
        assert client.get("/health").ok
    assert good.result().json()["answers"][0]["answer"] == "red"
    assert bad.result().status_code == 500
    assert "secret" not in bad.result().json()["error"]


def test_server_responds_503_while_uploads_exceed_memory_limit(answerer, monkeypatch):
    monkeypatch.setattr(guard, "MAX_BUFFERED_BYTES", 15_000)
    image = encode_png("red") + bytes(9000)
    with run_busy_server(answerer) as (client, post_concurrently):
        accepted = post_concurrently(image=image)
        wait_for_queue_length(client, 1)
        assert post_form(client, image=image).status_code == 503
        answerer.gate.set()
        assert accepted.result().ok
        wait_until(lambda: post_form(client, image=image).ok)


def test_server_drops_queued_request_of_disconnected_client(answerer):
    with run_busy_server(answerer) as (client, _):
        with socket.create_connection(("127.0.0.1", urlsplit(client.url).port)) as connection:
            connection.sendall(encode_request(encode_png("red"), ["Aborted?"]))
            wait_for_queue_length(client, 1)
        wait_for_queue_length(client, 0)
        answerer.gate.set()
        assert post_form(client, question="Last?").ok
    assert answerer.batches == [["First?"], ["Last?"]]
