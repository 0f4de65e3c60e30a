"""Turns exceptions into responses of the form {"error": message}."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from vqaflow.pipeline.errors import USER_ERRORS, format_items

CLIENT_CLOSED_REQUEST = 499  # nginx's status for a response that no client reads
MAX_MESSAGE_LENGTH = 2000  # a message may quote the request


class ErrorResponse(BaseModel):
    """The body of every response with a status of 400 or more."""

    error: str


class OverloadError(HTTPException):
    """The status 503, for a request that the server has no capacity for. `cause` says why."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            503, f"The server is overloaded: {cause}. Try again.", {"Retry-After": "1"}
        )


def make_error_response(error: Exception) -> JSONResponse:
    """Return the response to a request whose handler raised `error`."""
    headers = None
    if isinstance(error, HTTPException):
        status_code, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status_code, message = 400, describe_validation_errors(error.errors())
    elif isinstance(error, ClientDisconnect):
        status_code, message = CLIENT_CLOSED_REQUEST, "The client closed the connection."
    elif isinstance(error, USER_ERRORS):
        status_code, message = 400, str(error)
    else:
        status_code, message = 500, "Internal error. The server's log has the traceback."
    # JSON input and file names can contain lone surrogates, which UTF-8 cannot encode.
    message = message[:MAX_MESSAGE_LENGTH].encode(errors="backslashreplace").decode()
    return JSONResponse({"error": message}, status_code, headers)


def describe_validation_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Return one sentence for pydantic's `errors`, which names each invalid field."""
    problems = [f"{'.'.join(map(str, error['loc'])) or 'body'}: {error['msg']}" for error in errors]
    return f"The request is invalid ({format_items(problems)})."


def clear_user_traceback(error: BaseException) -> None:
    """Remove the tracebacks of `error` and its causes, unless it is a bug that will be logged.

    An error that a future holds forms a reference cycle with its frames. Those hold the upload and
    its decoded pixels, which would stay in memory until a full garbage collection.
    """
    link: BaseException | None = error if isinstance(error, USER_ERRORS) else None
    while link:
        link.__traceback__ = None
        link = link.__context__


def add_error_handlers(app: FastAPI) -> None:
    """Make `app` report every exception with `make_error_response`."""

    async def handle_error(_request: Request, error: Exception) -> JSONResponse:
        clear_user_traceback(error)
        return make_error_response(error)

    # Starlette raises the error again after the handler of `Exception`, so that it is logged.
    for error_class in (
        HTTPException,
        RequestValidationError,
        ClientDisconnect,
        *USER_ERRORS,
        Exception,
    ):
        app.add_exception_handler(error_class, handle_error)
