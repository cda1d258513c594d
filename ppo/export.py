"""Write a trained policy as one file that maps raw observations to env actions.

The file is checked against load_policy before it is written.

examples:
  ppo export runs/my-run -o policy.onnx
  ppo export runs/my-run --format pt2 --checkpoint best -o policy.pt2
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import make_parser, output_path, run_command
from ppo.errors import ConfigError, printable
from ppo.records.atomic import write_atomically
from ppo.system.extras import require

_FORMATS = ("onnx", "pt2")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("export", __doc__)
    parser.add_argument("run", help="a run folder, or a checkpoint file")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument("--format", choices=_FORMATS, help="default: FILE's ending")
    parser.add_argument("--checkpoint", choices=["last", "best"], default="last")
    parsed = parser.parse_args(argv)
    return run_command(lambda: _export(parsed))


def _export(arguments: argparse.Namespace) -> None:
    path = output_path(arguments.output)
    kind = _format(path, arguments.format)
    if kind == "onnx":
        for package in "onnx", "onnxscript", "onnxruntime":
            require(package, "onnx", "Export to ONNX")
    from ppo.exporting import formats
    from ppo.exporting.standalone import StandalonePolicy
    from ppo.exporting.verification import verify
    from ppo.policy.loading import load_policy
    from ppo.spaces.vocabulary import TOKEN_PATTERN

    policy = load_policy(arguments.run, arguments.checkpoint)
    module = StandalonePolicy(policy)
    content, run = formats.to_onnx(module) if kind == "onnx" else formats.to_pt2(module)
    count = verify(module, run)
    write_atomically(path, content)
    lines = [f"Wrote {path}. It acts as load_policy does on {count} random observations."]
    inputs = module.blank_inputs(1)
    outputs = dict(zip(module.output_names, module(*inputs.values()), strict=True))
    for side, tensors in ("in", inputs), ("out", outputs):
        for name, tensor in tensors.items():
            shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
            lines.append(f"  {side:<4}{name}: {str(tensor.dtype).removeprefix('torch.')} [{shape}]")
    if policy.vocabulary is not None:
        network, beside = policy.config.network, path.with_suffix(".vocabulary.json")
        pattern = TOKEN_PATTERN if network.tokens == "words" else "(?s)."
        text = {"tokens": list(policy.vocabulary), "pattern": pattern, "length": network.max_tokens}
        write_atomically(beside, json.dumps(text, indent=2).encode())
        lines.append(f"Wrote {beside}, for turning text into token ids.")
    if policy.action_repeat > 1:
        lines.append(f"Play each action {policy.action_repeat} times, as in training.")
    print(printable("\n".join(lines)))


def _format(path: Path, requested: str | None) -> str:
    """Return the format that --format or the file's ending asks for."""
    ending = path.suffix.lower().removeprefix(".")
    if requested is None and ending not in _FORMATS:
        raise ConfigError(f"{path} ends in neither .onnx nor .pt2, so give --format")
    if requested is not None and ending in _FORMATS and ending != requested:
        raise ConfigError(f"--format is {requested}, but {path} ends in .{ending}")
    return requested or ending


if __name__ == "__main__":
    sys.exit(main())
