"""Stores corrected answers and their images, where `--dataset custom` reads them."""

import asyncio
import os
import shlex
from concurrent.futures import Executor
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.data.labels.readiness import MIN_LABELED_IMAGES
from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.data.labels.table import DEFAULT_FILE_NAME, LabelTable
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import write_durably
from vqaflow.pipeline.server.image_header import read_image_header
from vqaflow.pipeline.server.request_parsing import describe_request_body, read_fields
from vqaflow.pipeline.server.schemas import CorrectionFields, CorrectionResponse

IMAGE_DIRECTORY = "corrections"  # next to the table
HASH_LENGTH = 24  # hexadecimal digits of an image's file name


def open_correction_table(path: Path) -> LabelTable:
    """Return the label table of --corrections, and create its directory.

    Args:
        path: A .csv file, which need not exist, or the directory of `DEFAULT_FILE_NAME`.

    Raises:
        PipelineError: `path` is another kind of table, or its directory is read-only.
    """
    path = path.expanduser()
    if path.is_dir() or not path.suffix:
        path /= DEFAULT_FILE_NAME
    table = LabelTable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PipelineError(f"--corrections {path}: its directory is read-only. Choose another.")
    return table


def create_correction_router(table: LabelTable, decoder: Executor) -> APIRouter:
    """Return the route /corrections, which decodes and writes on the threads of `decoder`."""
    router = APIRouter()

    @router.post("/corrections", openapi_extra=describe_request_body(CorrectionFields))
    async def save_correction(request: Request) -> CorrectionResponse:
        """Store an image with the right answer to a question. Both are on disk on success."""
        fields = await read_fields(request, CorrectionFields)
        return await asyncio.wrap_future(decoder.submit(store_correction, table, fields))

    return router


def store_correction(table: LabelTable, fields: CorrectionFields) -> CorrectionResponse:
    """Write the image and its row, or replace the row for the same image and question.

    Raises:
        PipelineError: The image or the text is invalid, or the disk is full.
    """
    image_name = f"{IMAGE_DIRECTORY}/{_make_file_name(fields.image)}"
    image_path = table.path.parent / image_name
    # The row is committed at the end of the block, so it never names a missing image.
    with table.open_transaction():
        table.put(Label(image_name, fields.question, fields.answer, fields.suggestion))
        image_path.parent.mkdir(exist_ok=True)
        write_durably(image_path, fields.image)
    image_count = len({label.image for label in table.labels.values() if label.answer})
    return CorrectionResponse(
        image=image_name, image_count=image_count, message=_describe_table(table.path, image_count)
    )


def _make_file_name(data: bytes) -> str:
    """Return a name that depends only on the content, since a client's name is not trusted."""
    try:
        decode_image(data, min_size=1)
    except UnreadableImageError as error:
        raise PipelineError(f"The image cannot be read: {error}.") from error
    header = read_image_header(data)
    image_format = header.format if header else "TIFF"
    suffix = "jpg" if image_format in ("JPEG", "MPO") else str(image_format).lower()
    return f"{sha256(data).hexdigest()[:HASH_LENGTH]}.{suffix}"


def _describe_table(path: Path, image_count: int) -> str:
    images = "1 labeled image" if image_count == 1 else f"{image_count:,} labeled images"
    message = f"Saved to {path.name}, which has {images}."
    if image_count < MIN_LABELED_IMAGES:
        message += f" Training on this table alone needs {MIN_LABELED_IMAGES - image_count} more."
    data_directory = shlex.quote(str(path.parent))
    return f"{message} To train: vqaflow train --dataset custom --data-dir {data_directory}"
