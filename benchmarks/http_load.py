"""Starts `vqaflow serve` on loopback, and sends it requests at little cost to the client."""

import json
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from typing import Any, NamedTuple, TypeVar

from urllib3 import encode_multipart_formdata

SERVE_COMMAND = (sys.executable, "-c", "from vqaflow.pipeline.cli import main; main()", "serve")
TIMEOUT_SECONDS = 300

Item = TypeVar("Item")
Result = TypeVar("Result")


class RunningServer(NamedTuple):
    """A server's process, and its port on 127.0.0.1."""

    process: "subprocess.Popen[str]"
    port: int


@contextmanager
def start_server(command: Sequence[str]) -> Iterator[RunningServer]:
    """Run `command` with a free port, yield once it serves, and stop it with SIGTERM."""
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            match = re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())
            if not match:
                raise RuntimeError("The server did not start. Its error is printed above.")
            yield RunningServer(process, int(match[1]))
        finally:
            process.terminate()


def encode_post(body: bytes, content_type: str, declared_length: int | None = None) -> bytes:
    """Return a request to /v1/predict, whose Content-Length is `declared_length` if given."""
    headers = (
        f"POST /v1/predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {declared_length or len(body)}\r\n\r\n"
    )
    return headers.encode() + body


def encode_request(image: bytes, questions: Sequence[str]) -> bytes:
    """Return a multipart request to /v1/predict."""
    fields: list[Any] = [("image", ("image", image)), *(("question", text) for text in questions)]
    return encode_post(*encode_multipart_formdata(fields))


def connect_to_port(port: int) -> socket.socket:
    """Return a connection to `port` on 127.0.0.1."""
    return socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)


def read_response(connection: socket.socket) -> tuple[int, bytes]:
    """Return the status and the body of the next response."""
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


def send_request(port: int, request: bytes) -> tuple[int, Any]:
    """Send `request` on a new connection, and return the response's status and JSON."""
    with connect_to_port(port) as connection:
        connection.sendall(request)
        status, body = read_response(connection)
    return status, json.loads(body)


def map_with_clients(
    function: Callable[[Item], Result], items: Sequence[Item], client_count: int
) -> list[Result]:
    """Apply `function` to `items` on `client_count` threads, each with one call at a time."""
    with ThreadPoolExecutor(client_count) as pool:
        return list(pool.map(function, items))
