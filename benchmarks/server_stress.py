"""Send valid, oversized, malformed and aborted requests to a server, and check every response."""

import argparse
import base64
import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

import vqaflow
from benchmarks.http_load import (
    SERVE_COMMAND,
    connect_to_port,
    encode_post,
    encode_request,
    map_with_clients,
    read_response,
    send_request,
    start_server,
)
from vqaflow.pipeline.inference.answerer import Answerer
from vqaflow.pipeline.server.base_app import MAX_BODY_BYTES

CLIENT_COUNT = 32
IMAGE_COUNT = 32
DEFAULT_TOP = 5  # the answers in a reply
MEMORY_SAMPLE_COUNT = 10
# A batch has other rounding errors than a single question, most of all in bf16 and int8.
PROBABILITY_TOLERANCE = 0.05
JSON_TYPE = "application/json"
WEIGHT_BY_TYPE = {
    "valid multipart": 35,
    "valid JSON": 35,
    "oversized, declared": 3,
    "oversized, chunked": 1,
    "truncated image": 4,
    "random bytes as image": 4,
    "truncated JSON": 3,
    "malformed multipart": 3,
    "blank question": 2,
    "aborted upload": 5,
    "aborted wait": 5,
}


class Case(NamedTuple):
    """An image file, and the model's probability of each answer, by question."""

    image: bytes
    probabilities: dict[str, dict[str, float]]


class StressResult(NamedTuple):
    """What the clients and the server's metrics have recorded."""

    response_counts: Counter[str]  # by request type and status
    failures: list[str]
    server_error_count: float  # responses with the status 500, including those that nobody read
    resident_megabytes: list[float]  # after each tenth of the requests; empty except on Linux


def compute_cases(model: Answerer, images: Sequence[bytes], questions: Sequence[str]) -> list[Case]:
    """Ask each question about each image, one at a time and in this process."""
    top = len(model.answers) + 1  # a VLM may add its own answer
    return [
        Case(image, {text: dict(model.ask(image, text, top).answers) for text in questions})
        for image in images
    ]


def compute_detection_rate(cases: Sequence[Case]) -> float:
    """Return the fraction of answers about another image that the test would report as wrong."""
    is_detected = []
    for case, other in permutations(cases, 2):
        for question, probabilities in other.probabilities.items():
            answers = [{"answer": text, "probability": p} for text, p in probabilities.items()]
            reply = {"question": question, "answers": answers[:DEFAULT_TOP]}
            is_detected.append(not _match_replies([reply], [question], case))
    return fmean(is_detected)


def run_stress_test(port: int, cases: Sequence[Case], request_count: int) -> StressResult:
    """Send `request_count` seeded requests from `CLIENT_COUNT` clients to `port` on loopback."""
    response_counts: Counter[str] = Counter()
    failures = []
    memory = []
    for part in range(MEMORY_SAMPLE_COUNT):
        seeds = range(part, request_count, MEMORY_SAMPLE_COUNT)
        results = map_with_clients(partial(_run_request, port, cases), seeds, CLIENT_COUNT)
        response_counts.update(label for label, _ in results)
        failures += [f"{label}: {failure}" for label, failure in results if failure]
        memory += [value / 1e6 for value in _read_metric(port, "process_resident_memory_bytes")]
    server_error_count = sum(_read_metric(port, "vqaflow_requests_total", status="500"))
    return StressResult(response_counts, failures, server_error_count, memory)


def _run_request(port: int, cases: Sequence[Case], seed: int) -> tuple[str, str]:
    """Return the request's type with its status, and what is wrong with the response, if any."""
    generator = random.Random(seed)
    [request_type] = generator.choices(list(WEIGHT_BY_TYPE), list(WEIGHT_BY_TYPE.values()))
    case = generator.choice(cases)
    questions = generator.choices(list(case.probabilities), k=generator.randint(1, 3))
    if request_type.startswith("aborted"):
        request = encode_request(case.image, questions)
        is_complete = request_type == "aborted wait"
        with connect_to_port(port) as connection:
            connection.sendall(request if is_complete else request[: len(request) * 3 // 4])
        return request_type, ""
    if request_type == "oversized, chunked":
        status, body = _send_oversized_chunks(port)
    else:
        request = _build_request(request_type, case.image, questions, generator)
        status, body = send_request(port, request)
    if request_type.startswith("valid"):
        is_right = status == 200 and _match_replies(body["predictions"], questions, case)
    else:
        expected_status = 413 if request_type.startswith("oversized") else 400
        is_right = status == expected_status and body.keys() == {"error"}
    return f"{request_type}: {status}", "" if is_right else f"seed {seed}: {body}"


def _build_request(
    request_type: str, image: bytes, questions: list[str], generator: random.Random
) -> bytes:
    body = json.dumps({"image": base64.b64encode(image).decode(), "questions": questions}).encode()
    match request_type:
        case "valid JSON":
            return encode_post(body, JSON_TYPE)
        case "truncated JSON":
            return encode_post(body[: generator.randrange(1, len(body))], JSON_TYPE)
        case "oversized, declared":
            return encode_post(body, JSON_TYPE, MAX_BODY_BYTES + 1)
        case "malformed multipart":
            return encode_post(generator.randbytes(999), "multipart/form-data; boundary=b")
        case "truncated image":
            image = image[: len(image) // 2]
        case "random bytes as image":
            image = generator.randbytes(999)
        case "blank question":
            questions = [*questions, " "]
    return encode_request(image, questions)


def _send_oversized_chunks(port: int) -> tuple[int, Any]:
    headers = encode_post(b"", JSON_TYPE).replace(
        b"Content-Length: 0", b"Transfer-Encoding: chunked"
    )
    chunk_size = 1_000_000
    chunk = b"%x\r\n%s\r\n" % (chunk_size, bytes(chunk_size))
    with connect_to_port(port) as connection:
        with suppress(ConnectionError):  # the server may respond and close before the end
            connection.sendall(headers)
            for _ in range(MAX_BODY_BYTES // chunk_size + 1):
                connection.sendall(chunk)
        status, body = read_response(connection)
    return status, json.loads(body)


def _match_replies(replies: list[dict[str, Any]], questions: list[str], case: Case) -> bool:
    """Return whether each reply has its question, the best answer, and the right probabilities."""
    if [reply["question"] for reply in replies] != questions:
        return False
    for reply in replies:
        expected = defaultdict(float, case.probabilities[reply["question"]])
        errors = [abs(item["probability"] - expected[item["answer"]]) for item in reply["answers"]]
        errors.append(max(expected.values()) - expected[reply["answers"][0]["answer"]])
        if max(errors) > PROBABILITY_TOLERANCE:
            return False
    return True


def _read_metric(port: int, name: str, **labels: str) -> list[float]:
    with connect_to_port(port) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        _, body = read_response(connection)
    return [
        sample.value
        for family in text_string_to_metric_families(body.decode())
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def main() -> None:
    """Run the stress test on `vqaflow serve MODEL`, and exit with 1 if a response is wrong."""
    parser = argparse.ArgumentParser("python -m benchmarks server-stress", description=__doc__)
    parser.add_argument("model", help="a model.h5 or an exported directory")
    parser.add_argument("images", type=Path, help="a directory of images like the training images")
    parser.add_argument("--requests", type=int, default=5000, help="default 5000")
    arguments = parser.parse_args()
    model: Any = vqaflow.load(arguments.model)
    images = [path.read_bytes() for path in sorted(arguments.images.iterdir())[:IMAGE_COUNT]]
    cases = compute_cases(model, images, model.metadata.examples)
    print(f"Detectable answers about another image: {compute_detection_rate(cases):.0%}.")
    with start_server([*SERVE_COMMAND, arguments.model]) as server:
        result = run_stress_test(server.port, cases, arguments.requests)
    for label, count in sorted(result.response_counts.items()):
        print(f"{count:6,}  {label}")
    print(*result.failures[:10], sep="\n")
    print(f"Wrong responses: {len(result.failures)}. Status 500: {result.server_error_count:.0f}.")
    print("Resident MB after each tenth:", *map(round, result.resident_megabytes))
    raise SystemExit(bool(result.failures or result.server_error_count))
