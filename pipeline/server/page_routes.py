"""The routes of the ask page: its HTML, its example images, and the preview of an upload."""

import asyncio
import base64
from collections.abc import Sequence
from concurrent.futures import Executor
from hashlib import sha256
from io import BytesIO
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.answerer import Answerer
from vqaflow.pipeline.inference.figure import (
    ATTENTION_NOTE,
    EVIDENCE_NOTE,
    resize_to_fit,
    to_data_url,
)
from vqaflow.pipeline.report.templating import load_template
from vqaflow.pipeline.server.base_app import MAX_BODY_BYTES
from vqaflow.pipeline.server.pages import render_page
from vqaflow.pipeline.server.request_parsing import read_fields
from vqaflow.pipeline.server.samples import Sample
from vqaflow.pipeline.server.schemas import ImageFields
from vqaflow.pipeline.settings.registry import get_component_label

# The longer edges of the images that the page shows, in pixels.
PREVIEW_SIZE = 640
THUMBNAIL_SIZE = 128
MAX_SAMPLE_SIZE = 1600


class SampleButton(NamedTuple):
    """What the page has of an example image before it is clicked."""

    key: str  # a hash of the content, so that after a restart it selects no other image
    thumbnail_url: str
    questions: list[str]


def create_page_router(
    answerer: Answerer, samples: Sequence[Sample], decoder: Executor, *, has_corrections: bool
) -> APIRouter:
    """Return the routes that only the page uses.

    Args:
        answerer: The model that the page describes.
        samples: The example images that the page offers.
        decoder: Decodes images, so its thread count bounds their memory.
        has_corrections: Whether the page offers to correct an answer.
    """
    router = APIRouter(include_in_schema=False)
    template = load_template(__package__, "ask.html")
    samples_by_key = {sha256(sample.data).hexdigest(): sample for sample in samples}
    buttons = [
        SampleButton(key, _encode_preview(sample.data, THUMBNAIL_SIZE), sample.questions)
        for key, sample in samples_by_key.items()
    ]

    @router.api_route("/", methods=["GET", "HEAD"])
    async def get_page() -> Response:
        return render_page(
            template,
            answers=answerer.answers,
            metadata=getattr(answerer, "metadata", None),  # only a trained model has any
            get_component_label=get_component_label,
            samples=buttons,
            has_corrections=has_corrections,
            evidence_note=EVIDENCE_NOTE,
            attention_note=ATTENTION_NOTE,
            max_upload_bytes=MAX_BODY_BYTES,
        )

    @router.get("/samples/{key}")
    async def get_sample(key: str) -> dict[str, str]:
        """Return an example image, which the page then uploads like any other."""
        if key not in samples_by_key:
            raise HTTPException(404, "The server no longer has this example. Reload the page.")
        data = samples_by_key[key].data
        # A correction replaces a dataset's label only if it has the same file content.
        if not has_corrections or len(data) > MAX_BODY_BYTES:
            data = await asyncio.wrap_future(decoder.submit(_remove_metadata, data))
        return {"image": base64.b64encode(data).decode()}

    @router.post("/preview")
    async def create_preview(request: Request) -> dict[str, str]:
        """Return the image as the model decodes it, since browsers support different formats."""
        fields = await read_fields(request, ImageFields)
        future = decoder.submit(_encode_preview, fields.image, PREVIEW_SIZE)
        try:
            return {"url": await asyncio.wrap_future(future)}
        except UnreadableImageError as error:
            raise PipelineError(f"This file cannot be read: {error}.") from error

    return router


def _encode_preview(data: bytes, size: int) -> str:
    return to_data_url(resize_to_fit(decode_image(data, size), size))


def _remove_metadata(data: bytes) -> bytes:
    """Return a PNG of the decoded pixels, without the file's metadata, such as GPS."""
    image = decode_image(data)
    image.thumbnail((MAX_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
    image.info.clear()
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
