"""Proximal Policy Optimization for any Gymnasium environment.

commands:
  train      train a policy from a config
  evaluate   score a trained run
  show       draw the Markov state that the network receives
  export     write a policy as one ONNX or torch.export file
  share      write a run as a folder for a model hub
  convert    turn a Stable-Baselines3 model into a run
  report     compare runs in a table and a plot
  sweep      search for good settings with Optuna
  schema     print the JSON Schema of a config, for editors

`ppo COMMAND --help` explains each one.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from ppo import __version__
from ppo.command import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("", __doc__)
    parser.add_argument("--version", action="version", version=f"ppo {__version__}")
    commands = [
        "train",
        "evaluate",
        "show",
        "export",
        "share",
        "convert",
        "report",
        "sweep",
        "schema",
    ]
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the command's own")
    parsed = parser.parse_args(argv)
    return int(importlib.import_module(f"ppo.{parsed.command}").main(parsed.arguments))


if __name__ == "__main__":
    sys.exit(main())
