"""Rejects requests for other hosts, from other origins, or with an oversized or stalled body."""

import asyncio
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vqaflow.pipeline.server.errors import OverloadError, make_error_response

BODY_TIMEOUT_SECONDS = 60  # for the whole body
MAX_BUFFERED_BYTES = 512_000_000  # the bodies of all unfinished requests together


@dataclass
class RequestGuard:
    """ASGI middleware. `create_base_app` describes its arguments.

    Starlette's host and size checks respond in plain text, and clients expect a JSON `error`.
    """

    app: ASGIApp
    loopback_address: str | None
    writes_files: bool
    max_body_bytes: int
    _buffered_bytes: int = field(default=0, init=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            self._check_host(headers)
            self._check_origin(scope["method"], headers)
            self._check_body_size(int(headers.get("content-length", 0)))
        except HTTPException as error:
            await make_error_response(error)(scope, receive, send)
        else:
            await self._run_with_body_limits(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        host_name = headers.get("host", "").partition(":")[0].lower()
        if self.loopback_address and host_name not in ("localhost", self.loopback_address):
            raise HTTPException(
                400, f"The Host header must be localhost or {self.loopback_address}."
            )

    def _check_origin(self, method: str, headers: Headers) -> None:
        if not self.writes_files:
            return
        expected_origin = f"http://{headers['host']}"
        # A browser sends no Origin header when another site embeds an image or a frame.
        is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        is_navigation = method == "GET" and headers.get("sec-fetch-dest") == "document"
        has_other_origin = headers.get("origin", expected_origin) != expected_origin
        if has_other_origin or (is_cross_site and not is_navigation):
            raise HTTPException(
                403, "This server writes files, so it rejects requests from other origins."
            )

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > self.max_body_bytes:
            raise HTTPException(
                413, f"The request exceeds {self.max_body_bytes / 1e6:g} MB. Upload a smaller file."
            )

    async def _run_with_body_limits(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the application, and count the body as it arrives: a chunked one has no length."""
        deadline: float | None = asyncio.get_running_loop().time() + BODY_TIMEOUT_SECONDS
        byte_count = 0

        async def receive_within_limits() -> Message:
            nonlocal deadline, byte_count
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"The request's body did not arrive within {BODY_TIMEOUT_SECONDS} s."
                ) from None
            chunk_size = len(message.get("body", b""))
            byte_count += chunk_size
            self._buffered_bytes += chunk_size
            self._check_body_size(byte_count)
            if chunk_size and self._buffered_bytes > MAX_BUFFERED_BYTES:
                raise OverloadError(f"it holds {MAX_BUFFERED_BYTES / 1e6:g} MB of uploads")
            if not message.get("more_body"):
                deadline = None  # a further call waits for the client to disconnect
            return message

        try:
            await self.app(scope, receive_within_limits, send)
        finally:
            self._buffered_bytes -= byte_count
