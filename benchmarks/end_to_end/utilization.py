"""Samples the utilization of a GPU through NVML, or else of the host's CPU cores."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

SAMPLE_SECONDS = 0.1
CPU_STATISTICS_PATH = Path("/proc/stat")
NVML_NAME_BYTES = 96

Sample = tuple[float, float]  # a time, and the utilization from 0 to 1 in the interval before it


class Meter(NamedTuple):
    """A device and a function that returns its recent utilization, or None if it is unknown."""

    device_name: str
    read: Callable[[], float | None]


def open_meter(device: str) -> Meter:
    """Return the meter for the value of --device. Without NVML, it measures the CPU."""
    if device != "cpu":
        with suppress(OSError):
            return _open_gpu_meter(int(device.partition(":")[2] or 0))
    return _open_cpu_meter()


@contextmanager
def sample_utilization(meter: Meter) -> Iterator[list[Sample]]:
    """Yield a list to which a thread appends a sample every `SAMPLE_SECONDS`."""
    samples: list[Sample] = []
    stop_event = threading.Event()

    def append_samples() -> None:
        while not stop_event.wait(SAMPLE_SECONDS):
            if (utilization := meter.read()) is not None:
                samples.append((time.monotonic(), utilization))

    thread = threading.Thread(target=append_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def _open_gpu_meter(cuda_index: int) -> Meter:
    """Measure the fraction of the time in which a kernel runs. Raise `OSError` without a GPU."""
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_id = str(cuda_index) if visible_devices is None else visible_devices.split(",")[cuda_index]
    handle = ctypes.c_void_p()
    nvml.nvmlInit_v2()  # if it fails, so does the next call
    if gpu_id.isdecimal():
        status = nvml.nvmlDeviceGetHandleByIndex_v2(int(gpu_id), ctypes.byref(handle))
    else:
        status = nvml.nvmlDeviceGetHandleByUUID(gpu_id.encode(), ctypes.byref(handle))
    if status:
        raise OSError(f"NVML returned status {status} for GPU {gpu_id}")
    name = ctypes.create_string_buffer(NVML_NAME_BYTES)
    nvml.nvmlDeviceGetName(handle, name, NVML_NAME_BYTES)

    def read_utilization() -> float | None:
        percentages = (ctypes.c_uint * 2)()  # of the kernels, and of memory access
        has_failed = nvml.nvmlDeviceGetUtilizationRates(handle, percentages)
        return None if has_failed else percentages[0] / 100

    return Meter(name.value.decode(), read_utilization)


def _open_cpu_meter() -> Meter:
    """Measure the mean over all cores, which includes other programs. Linux only."""
    previous_ticks = _read_cpu_ticks()

    def read_utilization() -> float | None:
        nonlocal previous_ticks
        previous_idle, previous_total = previous_ticks
        idle, total = previous_ticks = _read_cpu_ticks()
        if total == previous_total:
            return None
        return 1 - (idle - previous_idle) / (total - previous_total)

    return Meter(f"{os.cpu_count()} CPU cores", read_utilization)


def _read_cpu_ticks() -> tuple[int, int]:
    """Return the idle clock ticks, including I/O waits, and all ticks since boot."""
    if not CPU_STATISTICS_PATH.exists():
        return 0, 0
    ticks = [int(field) for field in CPU_STATISTICS_PATH.read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)
