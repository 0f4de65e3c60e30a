"""Removing credentials from URLs before they are stored or shown."""

import hashlib
import re
from typing import Annotated

from pydantic import PlainSerializer

# Captures the scheme, the host with its path, and the query with its fragment. The credentials
# extend to the last @, because requests accepts an unescaped @ in a password.
URL_PATTERN = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*)(.*)", re.DOTALL)
REDACTED_QUERY_PATTERN = re.compile(r"(\?hidden-[0-9a-f]{16})?")


def redact_url(text: str) -> str:
    """Remove a URL's credentials and replace its query with a hash. Return other text unchanged.

    A query may be a secret signature, but may also select the file, so URLs with different queries
    stay distinct. The function is idempotent.
    """
    match = URL_PATTERN.fullmatch(text)
    if not match:
        return text
    scheme, location, query = match.groups()
    if not REDACTED_QUERY_PATTERN.fullmatch(query):
        digest = hashlib.sha256(query.encode(errors="replace")).hexdigest()
        query = f"?hidden-{digest[:16]}"
    return scheme + location + query


Url = Annotated[str, PlainSerializer(redact_url)]  # a setting that is redacted when serialized
