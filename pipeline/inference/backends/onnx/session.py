"""Opens the graphs of an exported directory."""

import os
from pathlib import Path

import numpy as np
import onnxruntime

from vqaflow.pipeline.inference.backends.onnx.manifest import (
    INT8_PROBE_FILE,
    make_corrupt_export_error,
)

FATAL_LOG_LEVEL = 4  # every error is also raised
INT8_PROBE_WIDTH = 64


def open_session(path: Path, *, can_saturate: bool = False) -> onnxruntime.InferenceSession:
    """Load the graph at `path` for the CPU. The session is thread-safe.

    Args:
        path: A graph of an exported directory.
        can_saturate: Whether the graph has matmuls with 8-bit weights.

    Raises:
        PipelineError: The file or its weights file is missing or corrupt.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_LOG_LEVEL
    options.intra_op_num_threads = _count_threads()
    # Each session has a thread pool, which would otherwise spin while the next session runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if can_saturate and is_int8_saturating(path.with_name(INT8_PROBE_FILE)):
        options.add_session_config_entry("session.x64quantprecision", "1")  # exact, but slower
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common class
        raise make_corrupt_export_error(path, error) from error


def is_int8_saturating(probe_path: Path) -> bool:
    """Return whether int8 matmuls overflow 16-bit sums, as on an x86 CPU without VNNI."""
    rows = np.full((INT8_PROBE_WIDTH, INT8_PROBE_WIDTH), 255, np.uint8)
    [sums] = open_session(probe_path).run(None, {"rows": rows})
    return bool((sums != INT8_PROBE_WIDTH * 255 * 127).any())


def _count_threads() -> int:
    """Return OMP_NUM_THREADS, as torch does, or 0, which selects one thread per physical core."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() else 0
