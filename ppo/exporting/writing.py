"""Writing a policy as one checked file.

torch is imported late, so that `ppo export` refuses a bad argument at once.
"""

import argparse
import copy
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ppo.errors import ConfigError, PPOError
from ppo.records.atomic import write_atomically
from ppo.system.extras import require
from ppo.system.seeding import random_states, set_random_states

if TYPE_CHECKING:
    from ppo.exporting.standalone import StandalonePolicy
    from ppo.policy.policy import Policy

FORMATS = ("onnx", "pt2")
_USUAL_OPSET = 20  # fixed, so that a newer torch does not ask more of the runtime
_LEAST_OPSET = 15


class ExportOptions(NamedTuple):
    """What a runtime may need of the file."""

    opset: int | None = None  # ONNX's version of its operators
    float32: bool = False  # whether to do without float64


_USUAL = ExportOptions()


def add_export_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `ExportOptions` to a command."""
    parser.add_argument("--opset", type=int, metavar="N", help=f"for ONNX; default: {_USUAL_OPSET}")
    parser.add_argument("--float32", action="store_true", help="use no float64 in the file")


def export_policy(
    policy: "Policy",
    path: str | os.PathLike[str],
    format: str | None = None,
    options: ExportOptions = _USUAL,
) -> list[str]:
    """Write a policy as an ONNX or pt2 file, and return lines that describe the file.

    `format` is by default the ending of `path`. The policy may be in training: neither it nor any
    global random state is changed.
    """
    path = Path(path).expanduser()
    kind = choose_format(path, format, options)
    states = random_states()
    try:
        return _write(_copy_for_export(policy), path, kind, options)
    finally:
        set_random_states(states)


def choose_format(path: Path, requested: str | None, options: ExportOptions = _USUAL) -> str:
    """Return the format that is requested or that the file's ending names, if it can be written."""
    ending = path.suffix.lower().removeprefix(".")
    if requested is None and ending not in FORMATS:
        raise ConfigError(
            f"{path} ends in neither .onnx nor .pt2, so give --format, or format= in Python"
        )
    if requested is not None and requested not in FORMATS:
        raise ConfigError(f"the format is onnx or pt2, not {requested!r}")
    if requested is not None and ending in FORMATS and ending != requested:
        raise ConfigError(f"the format is {requested}, but {path} ends in .{ending}")
    kind = requested or ending
    if options.opset is not None and kind != "onnx":
        raise ConfigError(f"an opset is for ONNX, and the format is {kind}")
    if options.opset is not None and (
        type(options.opset) is not int or options.opset < _LEAST_OPSET
    ):
        raise ConfigError(f"the opset is {_LEAST_OPSET} or more, not {options.opset!r}")
    if kind == "onnx":
        for package in "onnx", "onnxscript", "onnxruntime":
            require(package, "onnx", "Export to ONNX")
    return kind


def _copy_for_export(policy: "Policy") -> "Policy":
    """Return a copy of the policy that runs as a loaded one does: on the CPU, in float32."""
    import torch

    # A network may keep a result of its last pass, which torch copies only without its gradient.
    results = {
        id(value): value.detach().clone()
        for module in policy.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        twin = copy.deepcopy(policy.fork(), results)
    except (TypeError, RuntimeError) as error:
        raise PPOError(
            f"{type(policy.network).__name__} holds something that cannot be copied for an export: "
            f"{error}\nSave the policy, and export that file with `ppo export`."
        ) from error
    twin.network.in_bfloat16 = False
    twin.byte_watch = None  # it would judge the random images that the file is checked on
    return twin.cpu()


def _write(policy: "Policy", path: Path, kind: str, options: ExportOptions) -> list[str]:
    from ppo.exporting import formats
    from ppo.exporting.single_precision import to_single_precision
    from ppo.exporting.standalone import StandalonePolicy
    from ppo.exporting.verification import verify
    from ppo.spaces.vocabulary import TOKEN_PATTERN

    exported = policy
    if options.float32:
        exported = _copy_for_export(policy)
        to_single_precision(exported)
    module = StandalonePolicy(exported, options.float32)
    if kind == "onnx":
        content, run = formats.to_onnx(module, options.opset or _USUAL_OPSET)
    else:
        content, run = formats.to_pt2(module)
    count = verify(module, run, policy)
    write_atomically(path, content)
    lines = [f"Wrote {path}. It acts as load_policy does on {count} random observations."]
    lines += _describe_tensors(module)
    if policy.vocabulary is not None:
        network, beside = policy.config.network, path.with_suffix(".vocabulary.json")
        pattern = TOKEN_PATTERN if network.tokens == "words" else "(?s)."
        text = {"tokens": list(policy.vocabulary), "pattern": pattern, "length": network.max_tokens}
        write_atomically(beside, json.dumps(text, indent=2).encode())
        lines.append(f"Wrote {beside}, for turning text into token ids.")
    if policy.action_repeat > 1:
        lines.append(f"Play each action {policy.action_repeat} times, as in training.")
    return lines


def _describe_tensors(module: "StandalonePolicy") -> list[str]:
    """Return a line for each input and output, with its type and shape."""
    inputs, lines = module.blank_inputs(1), []
    outputs = dict(zip(module.output_names, module(*inputs.values()), strict=True))
    for side, tensors in ("in", inputs), ("out", outputs):
        for name, tensor in tensors.items():
            shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
            lines.append(f"  {side:<4}{name}: {str(tensor.dtype).removeprefix('torch.')} [{shape}]")
    return lines
