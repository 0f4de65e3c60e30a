"""Opens the listening socket, and runs an application on it with uvicorn."""

import ipaddress
import logging
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from vqaflow.pipeline.errors import PipelineError

SHUTDOWN_TIMEOUT_SECONDS = 120


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise `PipelineError`. Port 0 selects any free port."""
    try:
        listener = socket.create_server((host, port))
    except (OSError, OverflowError) as error:
        raise PipelineError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --host or --port."
        ) from error
    # Connections inherit this. asyncio sets it only on the sockets that it creates, and without it
    # each response's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_loopback_address(listener: socket.socket) -> str | None:
    """Return the address of `listener`, or None if other machines can connect to it."""
    address = listener.getsockname()[0]
    return address if ipaddress.ip_address(address).is_loopback else None


def get_url(listener: socket.socket) -> str:
    """Return the URL of the page that is served on `listener`."""
    address, port = listener.getsockname()
    return f"http://{address}:{port}/"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for `app` that logs only errors."""
    # It logs each malformed form, which the response already reports.
    logging.getLogger("python_multipart").setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="error",
        access_log=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def run_server(app: ASGIApp, listener: socket.socket, startup_message: str) -> None:
    """Print `startup_message`, and handle requests on `listener` until a signal arrives.

    The accepted requests are finished first. The function then returns after SIGTERM, and raises
    `KeyboardInterrupt` after SIGINT. It must be called in the main thread.
    """
    server = create_server(app)

    def request_exit(*_: object) -> None:
        server.should_exit = True

    # After its shutdown, uvicorn passes the signal to the handler that it replaced.
    previous_handler = signal.signal(signal.SIGTERM, request_exit)
    try:
        print(startup_message, flush=True)
        server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
