"""Reads a form or a JSON body into the same validated fields, and ignores no field."""

import base64
import json
import re
from collections import defaultdict
from typing import Any, TypeVar, get_origin

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.choices import parse_choices
from vqaflow.pipeline.server.schemas import ImageFields

JSON_TYPE = "application/json"
MULTIPART_TYPE = "multipart/form-data"
# Bounds the number of JSON values, each of which takes far more memory parsed than as text.
MAX_JSON_COMMAS = 100_000
DATA_URL_PREFIX = re.compile(r"^data:[^,]{0,100};base64,")
NO_IMAGE_MESSAGE = (
    "The request has no image. Upload an image file as the form field image, or send "
    f"{JSON_TYPE} with the file as base64 in image."
)

Fields = TypeVar("Fields", bound=ImageFields)
FieldItems = list[tuple[str, Any]]  # names and values, in which a name may repeat


async def read_fields(request: Request, schema: type[Fields]) -> Fields:
    """Return the fields of the request's body. A list field may be repeated.

    Raises:
        PipelineError: The body is malformed, has no image, or repeats a field that is no list.
        RequestValidationError: A field is missing, unknown or invalid.
    """
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == JSON_TYPE:
        items = _parse_json(await request.body())
    else:
        items = await _read_form(request)
    values = _group_values(items, schema)
    if not values.get("image") or not isinstance(values["image"], bytes):
        raise PipelineError(NO_IMAGE_MESSAGE)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)) from None


def describe_request_body(schema: type[ImageFields]) -> dict[str, Any]:
    """Return the OpenAPI entry of a route that calls `read_fields` with `schema`."""
    json_schema = schema.model_json_schema()
    image_property = json_schema["properties"]["image"]
    del image_property["format"]
    image_property["contentEncoding"] = "base64"
    content = {
        MULTIPART_TYPE: {"schema": schema.model_json_schema()},
        JSON_TYPE: {"schema": json_schema},
    }
    return {"requestBody": {"required": True, "content": content}}


async def _read_form(request: Request) -> FieldItems:
    items: FieldItems = []
    async with request.form() as form:
        for name, value in form.multi_items():
            if not isinstance(value, str):
                items.append((name, await value.read()))
            # The csv module raises on a very long row. Unsplit, it fails validation instead.
            elif name == "choices" and len(value) <= MAX_CHARACTERS:
                items.append((name, parse_choices(value)))
            else:
                items.append((name, value))
    return items


def _parse_json(body: bytes) -> FieldItems:
    if body.count(b",") > MAX_JSON_COMMAS:
        raise HTTPException(
            413, f"The JSON has more than {MAX_JSON_COMMAS:,} values. Send the image as base64."
        )
    try:
        # An object becomes a tuple of its items, since a dict would drop repeated names.
        items = json.loads(body, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"The request's body is not valid JSON: {error}.") from None
    if not isinstance(items, tuple):
        raise PipelineError("The request's body must be a JSON object.")
    return [(name, _decode_base64(value) if name == "image" else value) for name, value in items]


def _decode_base64(value: object) -> bytes:
    try:
        text = DATA_URL_PREFIX.sub("", value)  # type: ignore[call-overload]
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except (TypeError, ValueError):
        raise PipelineError(
            "The field image must be an image file as base64, or a base64 data URL. The server "
            "reads no paths and fetches no URLs."
        ) from None


def _group_values(items: FieldItems, schema: type[ImageFields]) -> dict[str, Any]:
    """Return the values by name, with those of each list field of `schema` concatenated."""
    fields = schema.model_fields
    lists = defaultdict(list)
    scalars = {}
    for name, value in items:
        if name == "question" and "questions" in fields:
            name = "questions"
        if name in fields and get_origin(fields[name].annotation) is list:
            lists[name].extend(value if isinstance(value, list) else [value])
        elif name in scalars:
            raise PipelineError(
                f"The field {name} is repeated. Send one request for each image, and several "
                "questions about it to /v1/predict."
            )
        else:
            scalars[name] = value
    return scalars | lists
