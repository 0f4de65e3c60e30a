"""Writes the graph with which a runtime detects that its CPU's int8 matmuls saturate."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vqaflow.pipeline.export.tracing import OPSET_VERSION
from vqaflow.pipeline.inference.backends.onnx.session import INT8_PROBE_WIDTH


def write_int8_probe(path: Path) -> None:
    """Write a graph that multiplies its uint8 input `rows` by a constant matrix of 127s."""
    shape = (INT8_PROBE_WIDTH, INT8_PROBE_WIDTH)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "weights"], ["sums"])],
        "int8_probe",
        [helper.make_tensor_value_info("rows", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info("sums", TensorProto.INT32, shape)],
        [numpy_helper.from_array(np.full(shape, 127, np.int8), "weights")],
    )
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)
