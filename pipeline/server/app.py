"""Assembles the application of `vqaflow serve`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from vqaflow.pipeline.data.labels.table import LabelTable
from vqaflow.pipeline.inference.answerer import Answerer
from vqaflow.pipeline.server import DEFAULT_MAX_QUEUE_LENGTH
from vqaflow.pipeline.server.answer_routes import create_answer_router
from vqaflow.pipeline.server.api_key import make_key_check
from vqaflow.pipeline.server.base_app import create_base_app
from vqaflow.pipeline.server.batching import Batcher
from vqaflow.pipeline.server.corrections import create_correction_router
from vqaflow.pipeline.server.metrics import MetricsMiddleware, ServerMetrics
from vqaflow.pipeline.server.page_routes import create_page_router
from vqaflow.pipeline.server.samples import Sample


def create_app(
    answerer: Answerer,
    loopback_address: str | None = None,
    samples: Sequence[Sample] = (),
    *,
    api_key: str | None = None,
    max_queue_length: int = DEFAULT_MAX_QUEUE_LENGTH,
    correction_table: LabelTable | None = None,
) -> FastAPI:
    """Return the application with the ask page and the HTTP API.

    Args:
        answerer: The model.
        loopback_address: The loopback address that the server listens on, if it does.
        samples: The example images that the page offers.
        api_key: The key that every route but /health and /openapi.json requires, if any.
        max_queue_length: The maximum number of requests that wait for the model.
        correction_table: Where corrections are saved. Without it, the server stores nothing.
    """
    has_corrections = correction_table is not None
    app = create_base_app(loopback_address, writes_files=has_corrections)
    metrics = ServerMetrics()
    app.add_middleware(MetricsMiddleware, metrics)
    batcher = Batcher(answerer, max_queue_length, metrics.batch_sizes.observe)
    metrics.queue_length.set_function(batcher.get_queue_length)
    decoder = ThreadPoolExecutor(1, "decoder")

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """Respond as soon as the model is loaded, also while it is busy."""
        return {"status": "ok"}

    protected = APIRouter(dependencies=[Depends(make_key_check(api_key))] if api_key else [])

    @protected.get("/metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    protected.include_router(create_answer_router(batcher, metrics))
    protected.include_router(
        create_page_router(answerer, samples, decoder, has_corrections=has_corrections)
    )
    if correction_table is not None:
        protected.include_router(create_correction_router(correction_table, decoder))
    app.include_router(protected)
    return app
