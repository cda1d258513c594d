"""Write a trained policy as one file that maps raw observations to env actions.

The file is checked against load_policy before it is written.

examples:
  ppo export runs/my-run -o policy.onnx
  ppo export runs/my-run --format pt2 --checkpoint best -o policy.pt2
"""

import argparse
import sys
from collections.abc import Sequence

from ppo.command import make_parser, output_path, run_command
from ppo.errors import printable
from ppo.exporting.writing import FORMATS, choose_format, export_policy


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("export", __doc__)
    parser.add_argument("run", help="a run folder, or a checkpoint file")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, help="default: FILE's ending")
    parser.add_argument("--checkpoint", choices=["last", "best"], default="last")
    parsed = parser.parse_args(argv)
    return run_command(lambda: _export(parsed))


def _export(arguments: argparse.Namespace) -> None:
    path = output_path(arguments.output)
    kind = choose_format(path, arguments.format)
    from ppo.policy.loading import load_policy

    policy = load_policy(arguments.run, arguments.checkpoint)
    print(printable("\n".join(export_policy(policy, path, kind))))


if __name__ == "__main__":
    sys.exit(main())
