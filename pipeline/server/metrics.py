"""The Prometheus metrics of the server, and the middleware that records each request."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any other path is recorded as "other", so that clients cannot create time series.
RECORDED_PATHS = ("/ask", "/v1/predict", "/corrections", "/health", "/metrics")
DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)  # seconds
BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16)


class ServerMetrics:
    """The metrics of one application, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "vqaflow", "registry": self.registry}
        self.requests = Counter("requests", "Finished requests.", ["path", "status"], **common)
        self.durations = Histogram(
            "request_duration_seconds",
            "The time from a request's headers to its response.",
            ["path"],
            buckets=DURATION_BUCKETS,
            **common,
        )
        self.batch_sizes = Histogram(
            "batch_size", "The requests in a batch.", buckets=BATCH_SIZE_BUCKETS, **common
        )
        self.queue_length = Gauge("queue_length", "The requests that wait for the model.", **common)
        self.answers = Counter("answers", "Answered questions.", ["result"], **common)

    def record_answers(self, replies: Iterable[Mapping[str, Any]]) -> None:
        """Count results of `Reply.to_dict` as sure, not_sure or out_of_distribution."""
        for reply in replies:
            if reply["out_of_distribution"]:
                result = "out_of_distribution"
            else:
                result = "sure" if reply["sure"] else "not_sure"
            self.answers.labels(result).inc()


@dataclass
class MetricsMiddleware:
    """ASGI middleware that records the status and the duration of each request."""

    app: ASGIApp
    metrics: ServerMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        status_code = 500  # unless a response starts
        start_time = time.monotonic()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            path = scope["path"] if scope["path"] in RECORDED_PATHS else "other"
            self.metrics.requests.labels(path, status_code).inc()
            self.metrics.durations.labels(path).observe(time.monotonic() - start_time)
