"""Traces a module with `torch.export`, and saves it as an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim

from vqaflow.extract.errors import get_first_line
from vqaflow.pipeline.errors import PipelineError

OPSET_VERSION = 20  # the first with Gelu


def write_graph(
    module: nn.Module,
    path: Path,
    *,
    inputs: Mapping[str, Tensor],
    variable_axes: Mapping[str, Mapping[int, str]],
    output_names: Sequence[str],
    description: str,
) -> None:
    """Write the graph to `path`, and its weights to `path` with the suffix .data appended.

    Args:
        module: The module to trace.
        path: The file to create.
        inputs: Example arguments, by input name. A variable axis must have a size above 1.
        variable_axes: For each input, the names of the axes whose sizes may vary. The tracer may
            fix an axis other than "batch", so the caller must check the graph at other sizes.
        output_names: The names of the module's outputs.
        description: What an error message calls the module, such as "the network mcan".

    Raises:
        PipelineError: `torch.export` rejects the module, or ONNX lacks one of its operators.
    """
    axes = [variable_axes.get(name, {}) for name in inputs]
    dynamic_shapes = [
        {axis: Dim.DYNAMIC if name == "batch" else Dim.AUTO for axis, name in names.items()}
        for names in axes
    ]
    try:
        with _capture_exporter_output(), torch.no_grad():
            arguments = tuple(inputs.values())
            program = torch.export.export(module.eval(), arguments, dynamic_shapes=dynamic_shapes)
            exported = torch.onnx.export(
                program,
                input_names=list(inputs),
                output_names=output_names,
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except MemoryError:
        raise
    except Exception as error:  # the class depends on the traced code
        raise PipelineError(
            f"Cannot export {description}: {get_first_line(_find_root_cause(error))}\n"
            "Its code must pass torch.export with a variable batch size, and use only operators "
            "that ONNX has. Change it or choose a built-in one, or use the model.h5 without export."
        ) from error
    assert exported is not None
    model = exported.model
    _rename_axes(model.graph, axes)
    ClearMetadataAndDocStringPass()(model)  # removes stack traces, which contain local paths
    onnx_ir.save(model, path, external_data=f"{path.name}.data")


def _rename_axes(graph: onnx_ir.Graph, axes: Sequence[Mapping[int, str]]) -> None:
    """Replace the tracer's symbols, such as s13, in the shapes of the inputs and outputs."""
    name_by_symbol = {
        str(value.shape[axis]): name
        for value, names in zip(graph.inputs, axes, strict=True)
        for axis, name in names.items()
        if value.shape and value.shape.is_dynamic(axis)
    }
    for value in (*graph.inputs, *graph.outputs):
        if value.shape:
            value.shape = onnx_ir.Shape([name_by_symbol.get(str(dim), dim) for dim in value.shape])


def _find_root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


@contextmanager
def _capture_exporter_output() -> Iterator[None]:
    """Hide the exporter's warnings and graph dumps, on which a user cannot act."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
