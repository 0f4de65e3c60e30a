"""The FastAPI application to which `vqaflow serve` and `vqaflow label` add their routes."""

from importlib.metadata import version

from fastapi import FastAPI

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.server.errors import ErrorResponse, add_error_handlers
from vqaflow.pipeline.server.guard import RequestGuard

MAX_BODY_BYTES = 64_000_000


def create_base_app(
    loopback_address: str | None, *, writes_files: bool, max_body_bytes: int = MAX_BODY_BYTES
) -> FastAPI:
    """Return an application that checks requests, and reports errors as {"error": message}.

    A route may raise `HTTPException`, or one of `USER_ERRORS` for the status 400.

    Args:
        loopback_address: The loopback address that the server listens on, if it does. A request
            whose Host header is neither that nor localhost is rejected, against DNS rebinding.
        writes_files: Whether a route writes files. If so, requests from other origins are rejected.
        max_body_bytes: The maximum size of a request's body.

    Raises:
        PipelineError: `writes_files` is true, and `loopback_address` is None.
    """
    if writes_files and loopback_address is None:
        raise PipelineError("A server that writes files listens on loopback only. Omit --host.")
    app = FastAPI(
        title="vqaflow",
        version=version("vqaflow"),
        docs_url=None,  # both documentation pages load their scripts from a CDN
        redoc_url=None,
        responses={"default": {"model": ErrorResponse, "description": "An error"}},
    )
    add_error_handlers(app)
    app.add_middleware(RequestGuard, loopback_address, writes_files, max_body_bytes)
    return app
