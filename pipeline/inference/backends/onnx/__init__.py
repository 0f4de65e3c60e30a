"""The back end that runs an exported directory with ONNX Runtime. It imports no torch."""

import os

# ONNX Runtime's official builds upload usage events unless this is set before their import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
