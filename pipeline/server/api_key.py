"""Reads the API key from the environment, and requires it of requests."""

import os
import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import (
    HTTPAuthorizationCredentials,
    HTTPBasic,
    HTTPBasicCredentials,
    HTTPBearer,
)

from vqaflow.pipeline.errors import PipelineError

API_KEY_VARIABLE = "VQAFLOW_API_KEY"
API_KEY_PATTERN = re.compile(r"[!-~]+")  # what an HTTP header carries unchanged

BearerToken = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
BasicLogin = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]


def read_api_key() -> str | None:
    """Return the key in `API_KEY_VARIABLE`, or None if that is not set.

    Raises:
        PipelineError: The key is invalid. An empty one is too: it is usually a missing secret.
    """
    api_key = os.environ.get(API_KEY_VARIABLE)
    if api_key is not None and not API_KEY_PATTERN.fullmatch(api_key):
        raise PipelineError(
            f"{API_KEY_VARIABLE} is empty, or has whitespace or non-ASCII characters. Set it to a "
            "key, or unset it to serve without authentication."
        )
    return api_key


def make_key_check(api_key: str) -> Callable[..., Awaitable[None]]:
    """Return a dependency that requires `api_key`, as a bearer token or as a password.

    The password of basic authentication is for browsers, which prompt for it.
    """

    async def check_key(bearer: BearerToken, basic: BasicLogin) -> None:
        provided_key = ""
        if bearer:
            provided_key = bearer.credentials
        elif basic:
            provided_key = basic.password
        if not secrets.compare_digest(provided_key.encode(), api_key.encode()):
            raise HTTPException(
                401,
                "The API key is missing or wrong. Send the header Authorization: Bearer KEY, or in "
                "a browser, enter the key as the password.",
                {"WWW-Authenticate": 'Basic realm="vqaflow", Bearer'},
            )

    return check_key
