"""Bringing an ONNX model down to an older opset than torch writes."""

from typing import Any

from ppo.errors import PPOError

LEAST_EXPORTED_OPSET = 18
_SET_ASIDE = "ppo.aside"  # a domain of operators that the converter does not know, and so skips


def with_opset(model: Any, opset: int) -> Any:
    """Return a model of opset 18 or more in `opset`, or raise PPOError if it cannot be."""
    import onnx

    try:
        if opset < LEAST_EXPORTED_OPSET:
            model = _to_opset_17(model)
        # The converter lacks most steps below 17. Those opsets only added operators, types and
        # attributes, so a model that uses none of them is valid as it stands. The checker tells.
        standard = next(each for each in model.opset_import if each.domain == "")
        standard.version = min(standard.version, opset)
        # A runtime refuses a file format that is newer than it knows, whatever the opset.
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
        onnx.checker.check_model(model, full_check=True)
        if standard.version != opset:  # the exporter gives up on a newer one silently
            raise RuntimeError(f"torch has written opset {standard.version}")
    except Exception as error:  # the converter and the checker have several kinds
        cause = str(error).strip().splitlines()[0].rpartition("failed: ")[2]
        raise PPOError(
            f"This policy cannot be written in opset {opset}: {cause:.200}\nOpsets "
            f"{LEAST_EXPORTED_OPSET} to 20 take every policy."
        ) from None
    return model


def _to_opset_17(model: Any) -> Any:
    """Convert with ONNX's own converter, except for Split, which it lacks."""
    import onnx.version_converter

    for node in model.graph.node:
        if node.op_type == "Split":  # before 18, the number of its outputs says `num_outputs`
            kept = [each for each in node.attribute if each.name != "num_outputs"]
            del node.attribute[:]
            node.attribute.extend(kept)
            node.domain = _SET_ASIDE
    model.opset_import.add(domain=_SET_ASIDE, version=1)
    model = onnx.version_converter.convert_version(model, 17)
    for node in model.graph.node:
        if node.domain == _SET_ASIDE:
            node.domain = ""
    model.opset_import.remove(next(x for x in model.opset_import if x.domain == _SET_ASIDE))
    return model
