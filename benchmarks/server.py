"""The server's throughput with concurrent clients, against `predict` on the same rows."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle
from pathlib import Path
from statistics import median

import vqaflow
from benchmarks.default_model import QUESTIONS, train_default_model
from benchmarks.http_load import (
    SERVE_COMMAND,
    encode_request,
    map_with_clients,
    send_request,
    start_server,
)
from benchmarks.synthetic_data import make_jpegs
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds

CLIENT_COUNT = 16
IMAGE_COUNT = 64  # in each round
ROUND_COUNT = 3


def benchmark_server(context: BenchmarkContext, questions_per_image: int) -> BenchmarkResult:
    """Alternate between the server and `predict`, both loaded and warm, and compare medians.

    Each request has one image and all its questions. No image or question occurs twice.
    """
    # A VLM's seconds per image would hide the server's overhead.
    run, _ = train_default_model(context, vlm="none")
    model_path = run.folder / "model.h5"
    model = vqaflow.load(model_path, device=context.device)
    image_count = context.scale_count(IMAGE_COUNT, CLIENT_COUNT)
    numbers = count()
    server_seconds = []
    predict_seconds = []
    with start_server([*SERVE_COMMAND, str(model_path), "--device", context.device]) as server:
        for round_index, round_size in enumerate([CLIENT_COUNT, *[image_count] * ROUND_COUNT]):
            directory = context.directory / f"server-{questions_per_image}-{round_index}"
            table_path, requests = _write_rows(directory, round_size, questions_per_image, numbers)
            server_seconds.append(measure_seconds(partial(_send_requests, server.port, requests)))
            predict_seconds.append(measure_seconds(partial(model.predict, table_path)))
    del server_seconds[0], predict_seconds[0]  # warm-up
    question_count = image_count * questions_per_image
    return BenchmarkResult(
        work=f"Serve {CLIENT_COUNT} clients, {questions_per_image} question(s) per image",
        unit="questions",
        rate=question_count / median(server_seconds),
        baseline_rate=question_count / median(predict_seconds),
        baseline="`predict` on the same rows, with the model loaded",
        seconds=sum(server_seconds),
    )


def _write_rows(
    directory: Path, image_count: int, questions_per_image: int, numbers: Iterator[int]
) -> tuple[Path, list[bytes]]:
    """Write a table of distinct images and questions. Return it, and the equivalent requests.

    Each question ends with the next of `numbers`, so that no cache has it.
    """
    directory.mkdir()
    jpegs = make_jpegs(image_count)
    table_path = directory / "questions.csv"
    requests = []
    texts = cycle(QUESTIONS)
    with table_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "question"])
        for index in range(image_count):
            # Decoders ignore bytes after a JPEG's end, and caches do not.
            image = jpegs[index % len(jpegs)] + f"{directory.name}-{index}".encode()
            (directory / f"{index}.jpg").write_bytes(image)
            questions = [f"{next(texts)} {next(numbers)}" for _ in range(questions_per_image)]
            writer.writerows([f"{index}.jpg", question] for question in questions)
            requests.append(encode_request(image, questions))
    return table_path, requests


def _send_requests(port: int, requests: list[bytes]) -> None:
    for status, body in map_with_clients(partial(send_request, port), requests, CLIENT_COUNT):
        if status != 200:
            raise RuntimeError(f"The server responded with the status {status}: {body}")
