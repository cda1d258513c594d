"""Writing a standalone policy in each format, and running it from those bytes."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ppo.errors import ConfigError, PPOError
from ppo.exporting.opsets import LEAST_EXPORTED_OPSET, with_opset
from ppo.exporting.standalone import StandalonePolicy

Runner = Callable[[dict[str, torch.Tensor]], Sequence[Any]]  # from named inputs to the outputs

_EXAMPLE_BATCH = 7  # from a batch of 1, torch would conclude that it is always 1


def to_pt2(module: StandalonePolicy) -> tuple[bytes, Runner]:
    """Return the bytes of a torch.export file, and a function that runs them."""
    content = io.BytesIO()
    with _exporting("torch.export"):
        torch.export.save(_trace(module), content)
        loaded = torch.export.load(io.BytesIO(content.getvalue())).module()
    return content.getvalue(), lambda inputs: loaded(*(inputs[n] for n in module.input_names))


def to_onnx(module: StandalonePolicy, opset: int) -> tuple[bytes, Runner]:
    """Return the bytes of an ONNX file, and a function that runs them."""
    import onnx
    import onnxruntime

    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise ConfigError(f"the installed onnx knows opsets up to {newest}, not {opset}")
    with _exporting("ONNX"):
        names: Any = {"input_names": module.input_names, "output_names": module.output_names}
        program = torch.onnx.export(
            _trace(module),
            dynamo=True,
            verbose=False,
            opset_version=max(opset, LEAST_EXPORTED_OPSET),
            **names,
        )
        assert program is not None
        model = program.model_proto
        for node in model.graph.node:
            del node.metadata_props[:]  # the exporter's notes on where it came from
        for value in *model.graph.input, *model.graph.output:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    if module.float32:
        _refuse_float64(model.graph)
    content = with_opset(model, opset).SerializeToString()
    with _exporting("ONNX"):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return content, lambda inputs: session.run(None, {n: x.numpy() for n, x in inputs.items()})


def _refuse_float64(graph: Any) -> None:
    import onnx

    values = [*graph.input, *graph.output, *graph.value_info]
    types = [value.type.tensor_type.elem_type for value in values]
    if onnx.TensorProto.DOUBLE in [*types, *(weights.data_type for weights in graph.initializer)]:
        raise PPOError("The policy's own network computes in float64, so no file was written.")


def _trace(module: StandalonePolicy) -> torch.export.ExportedProgram:
    """Trace the policy for a batch of any size."""
    example = tuple(module.blank_inputs(_EXAMPLE_BATCH).values())
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in example),)
    program = torch.export.export(module, example, dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which has the paths of this machine
    return program


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    """Silence the exporters' remarks on their internals, and turn a failure into a PPOError."""
    disabled_before = logging.root.manager.disable
    logging.disable(max(disabled_before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    except Exception as error:  # whatever a tracer or a runtime raises
        cause = error.__cause__ or error
        raise PPOError(
            f"The policy cannot be written as {name}: {type(cause).__name__}: {cause!s:.1500}\n"
            "A custom network must not branch on its tensors' values or call len() on a batch."
        ) from error
    finally:
        logging.disable(disabled_before)
