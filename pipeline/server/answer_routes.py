"""The routes that answer questions: /ask and /v1/predict."""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from vqaflow.pipeline.inference.answerer import AskRequest, validate_question
from vqaflow.pipeline.inference.choices import validate_choices
from vqaflow.pipeline.inference.figure import Panel, draw_attention_panels, draw_evidence_panel
from vqaflow.pipeline.inference.reply import Reply
from vqaflow.pipeline.io.hdf5 import validate_text
from vqaflow.pipeline.server.batching import Batcher, Job, Json
from vqaflow.pipeline.server.metrics import ServerMetrics
from vqaflow.pipeline.server.request_parsing import describe_request_body, read_fields
from vqaflow.pipeline.server.schemas import (
    AnswerOptions,
    AskFields,
    AskResponse,
    PredictFields,
    PredictResponse,
)

# The longer edges of the figures, in pixels.
EVIDENCE_SIZE = 640
PANEL_SIZE = 400


def create_answer_router(batcher: Batcher, metrics: ServerMetrics) -> APIRouter:
    """Return the routes /ask and /v1/predict, which queue their questions in `batcher`."""
    router = APIRouter()

    @router.post("/ask", response_model=AskResponse, openapi_extra=describe_request_body(AskFields))
    async def ask_question(request: Request) -> JSONResponse:
        """Answer one question about an image, and draw the requested figures."""
        fields = await read_fields(request, AskFields)
        job = Job(
            fields.image,
            _build_requests(fields, [fields.question]),
            partial(_serialize_reply, fields.figure),
            is_slow="evidence" in fields.figure,
        )
        reply = await _run_job(batcher, job, request)
        if not fields.figure:  # the page asks again for each figure
            metrics.record_answers([reply])
        return JSONResponse(reply)

    @router.post(
        "/v1/predict",
        response_model=PredictResponse,
        openapi_extra=describe_request_body(PredictFields),
    )
    async def predict_answers(request: Request) -> JSONResponse:
        """Answer several questions about an image."""
        fields = await read_fields(request, PredictFields)
        job = Job(fields.image, _build_requests(fields, fields.questions), _serialize_replies)
        result = await _run_job(batcher, job, request)
        metrics.record_answers(result["predictions"])
        return JSONResponse(result)

    return router


def _build_requests(options: AnswerOptions, questions: Sequence[str]) -> list[AskRequest]:
    """Validate the text here, since an error in the model makes it run the batch again."""
    for question in questions:
        validate_question(question)
    validate_text(options.choices)
    choices = validate_choices(options.choices)
    return [AskRequest(options.image, question, options.top, choices) for question in questions]


async def _run_job(batcher: Batcher, job: Job, request: Request) -> Json:
    """Return the result of `job`, or cancel it if the client disconnects first."""
    result = asyncio.wrap_future(batcher.submit_job(job))
    # The body has been read, so the only further message is the disconnect.
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((result, disconnect), return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        result.cancel()
        disconnect.cancel()


def _serialize_replies(replies: Sequence[Reply]) -> Json:
    return {"predictions": [reply.to_dict() for reply in replies]}


def _serialize_reply(figure_types: Collection[str], replies: Sequence[Reply]) -> Json:
    [reply] = replies
    response = reply.to_dict()
    if "evidence" in figure_types:
        panel = draw_evidence_panel(reply, EVIDENCE_SIZE)
        response["evidence"] = reply.evidence.to_dict() | _serialize_panel(panel)
    if "attention" in figure_types:
        panels = draw_attention_panels(reply, PANEL_SIZE)
        response["panels"] = [_serialize_panel(panel) for panel in panels]
    return response


def _serialize_panel(panel: Panel) -> Json:
    return {"label": panel.label, "url": panel.data_url}
