"""Iteration helpers: chunking, and ordered prefetching in threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MAX_THREADS = min(8, os.cpu_count() or 1)  # more would only contend for the GIL


def iter_chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of `size` items. The last may be shorter."""
    return (items[start : start + size] for start in range(0, len(items), size))


def prefetch_map(
    function: Callable[[T], R], items: Iterable[T], ahead: int, max_threads: int = MAX_THREADS
) -> Iterator[R]:
    """Yield `function(item)` in order, computing the next `ahead` results in background threads."""
    with ThreadPoolExecutor(min(ahead, max_threads)) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
