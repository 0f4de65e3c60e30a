"""Renders HTML pages that load nothing from other hosts, and the images that they show."""

import secrets
from importlib.resources import files
from io import BytesIO

from fastapi.responses import HTMLResponse
from jinja2 import Template
from markupsafe import Markup

from vqaflow.extract.image.decoding import decode_image

SHARED_SCRIPT = Markup(files(__package__).joinpath("templates/shared.js").read_text("utf-8"))


def render_page(template: Template, **context: object) -> HTMLResponse:
    """Render `template` under a content security policy that allows only its own inline scripts.

    Besides `context`, the template gets the `nonce` of its script elements, and `shared_script`,
    the source of templates/shared.js.
    """
    nonce = secrets.token_urlsafe()
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; img-src 'self' data: blob:; "
        f"connect-src 'self'; script-src 'nonce-{nonce}'"
    )
    html = template.render(**context, nonce=nonce, shared_script=SHARED_SCRIPT)
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def encode_thumbnail(data: bytes, max_size: int) -> bytes:
    """Return an image file as the model decodes it, as a JPEG with edges of at most `max_size`.

    Browsers support other formats than the model does. The result has none of the file's metadata.

    Raises:
        UnreadableImageError: `data` cannot be decoded.
    """
    image = decode_image(data, max_size)
    image.thumbnail((max_size, max_size))
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=85, comment=b"")
    return buffer.getvalue()
