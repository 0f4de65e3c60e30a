"""Keeps freed activations in the process between training steps on a CPU."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
# By default, glibc raises its thresholds to these values as large blocks are freed.
MAX_MMAP_THRESHOLD_BYTES = 32 << 20
MAX_TRIM_THRESHOLD_BYTES = 64 << 20
NO_TRIMMING = -1


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Return freed heap memory to the kernel only on exit. Without glibc, do nothing.

    Otherwise the heap shrinks after each backward pass, and the next forward pass takes a page
    fault for every page of its activations.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    # Setting either threshold stops the automatic adjustment of both.
    libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, NO_TRIMMING)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, MAX_TRIM_THRESHOLD_BYTES)
        libc.malloc_trim(ctypes.c_size_t(0))
