"""Queues concurrent requests, and answers them in batches on one thread."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from vqaflow.extract.image.decoding import MAX_PIXELS
from vqaflow.pipeline.inference.answerer import Answerer, AskRequest
from vqaflow.pipeline.inference.reply import Reply
from vqaflow.pipeline.server.errors import OverloadError, clear_user_traceback
from vqaflow.pipeline.server.image_header import read_image_header

MAX_BATCH_IMAGES = 16
MAX_BATCH_QUESTIONS = 128
MAX_BATCH_PIXELS = 50_000_000  # a batch's decoded images are all in memory, at 4 bytes a pixel
Json = dict[str, Any]


@dataclass(eq=False)
class Job:
    """The questions of one HTTP request about one image."""

    image: bytes
    requests: Sequence[AskRequest]
    # Runs on the model's thread, because reading `Reply.evidence` runs the model.
    serialize: Callable[[Sequence[Reply]], Json]
    is_slow: bool = False  # whether `serialize` takes so long that no other job should wait for it
    future: Future[Json] = field(default_factory=Future)


class Batcher:
    """Answers the jobs that have queued up while the model was busy, so no job waits for a timer.

    A single long-lived thread runs the model, which keeps torch's per-thread state warm.

    Args:
        answerer: The model.
        max_queue_length: The maximum number of jobs that wait for the model.
        record_batch: Called with the number of jobs in each batch.
    """

    def __init__(
        self, answerer: Answerer, max_queue_length: int, record_batch: Callable[[int], None]
    ) -> None:
        self._answerer = answerer
        self._max_queue_length = max_queue_length
        self._record_batch = record_batch
        self._queue: list[Job] = []
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, "model")

    def get_queue_length(self) -> int:
        """Return the number of jobs that wait for the model."""
        return len(self._queue)

    def submit_job(self, job: Job) -> Future[Json]:
        """Queue `job`, and return its result's future. Canceling that removes it from the queue.

        Raises:
            OverloadError: `max_queue_length` jobs are already waiting.
        """
        with self._lock:
            if len(self._queue) >= self._max_queue_length:
                raise OverloadError(f"{len(self._queue)} requests are waiting (--max-queue)")
            self._queue.append(job)
        job.future.add_done_callback(self._remove_canceled_jobs)
        # One call for each job empties the queue, since each call takes at least one job.
        self._executor.submit(self._run_next_batch)
        return job.future

    def _remove_canceled_jobs(self, future: Future[Json]) -> None:
        if future.cancelled():
            with self._lock:
                self._queue = [job for job in self._queue if job.future is not future]

    def _run_next_batch(self) -> None:
        with self._lock:
            candidates = self._queue[:MAX_BATCH_IMAGES]
        selected = _select_batch(candidates)
        with self._lock:
            self._queue = [job for job in self._queue if job not in selected]
        batch = [job for job in selected if job.future.set_running_or_notify_cancel()]
        if batch:
            self._record_batch(len(batch))
            self._run_jobs(batch)

    def _run_jobs(self, jobs: Sequence[Job]) -> None:
        """Complete the futures of `jobs`. A failed batch is bisected, to isolate the bad job."""
        try:
            results = self._compute_results(jobs)
        except Exception as error:
            if len(jobs) == 1:
                clear_user_traceback(error)
                jobs[0].future.set_exception(error)
                return
        else:
            for job, result in zip(jobs, results, strict=True):
                job.future.set_result(result)
            return
        middle = len(jobs) // 2
        self._run_jobs(jobs[:middle])
        self._run_jobs(jobs[middle:])

    def _compute_results(self, jobs: Sequence[Job]) -> list[Json]:
        replies = iter(self._answerer.ask_many([item for job in jobs for item in job.requests]))
        return [job.serialize([next(replies) for _ in job.requests]) for job in jobs]


def _select_batch(jobs: Sequence[Job]) -> Sequence[Job]:
    """Return the longest prefix of `jobs` that is within the limits, and at least one job."""
    question_count = pixel_count = 0
    for index, job in enumerate(jobs):
        question_count += len(job.requests)
        header = read_image_header(job.image)
        pixel_count += header.width * header.height if header else MAX_PIXELS
        if job.is_slow or question_count > MAX_BATCH_QUESTIONS or pixel_count > MAX_BATCH_PIXELS:
            return jobs[: max(1, index)]
    return jobs
