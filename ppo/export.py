"""Write a trained policy as one file that maps raw observations to env actions.

The file is checked against load_policy before it is written.

examples:
  ppo export runs/my-run -o policy.onnx
  ppo export runs/my-run --opset 15 --float32 -o policy.onnx
  ppo export runs/my-run --format pt2 --checkpoint best -o policy.pt2
  ppo export runs/from-a-notebook agent=my_module:MyAgent -o policy.onnx
"""

import argparse
import sys
from collections.abc import Sequence

from ppo.command import make_parser, run_command
from ppo.errors import ConfigError, printable
from ppo.exporting.writing import (
    FORMATS,
    ExportOptions,
    add_export_flags,
    choose_format,
    export_policy,
)
from ppo.records.atomic import output_path


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("export", __doc__)
    parser.add_argument("run", help="a run folder, or a checkpoint file")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="where a custom network's code is now"
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, help="default: FILE's ending")
    parser.add_argument("--checkpoint", choices=["last", "best"], default="last")
    parser.add_argument("--player", metavar="AGENT", help="in a game: the agent to act for")
    add_export_flags(parser)
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _export(parsed))


def _export(arguments: argparse.Namespace) -> None:
    path = output_path(arguments.output)
    options = ExportOptions(arguments.opset, arguments.float32)
    kind = choose_format(path, arguments.format, options)
    from ppo.policy.loading import load_with_overrides
    from ppo.policy.moved_code import locates_code
    from ppo.records.checkpoints import load_checkpoint

    for override in arguments.overrides:
        if not locates_code(override):
            raise ConfigError(
                "an export takes only agent=, python_path= and network.encoders.PART.id=, not "
                f"{override}"
            )
    _, saved = load_checkpoint(arguments.run, arguments.checkpoint)
    policy, _ = load_with_overrides(saved, arguments.overrides)
    print(
        printable("\n".join(export_policy(policy.playing(arguments.player), path, kind, options)))
    )


if __name__ == "__main__":
    sys.exit(main())
