"""Search for good settings with Optuna, and write the best config.

Run the same command again to go on with a sweep that was stopped or killed.

a sweep file:
  config: cartpole
  trials: 30
  space:
    ppo.learning_rate.initial_value: {low: 1e-4, high: 1e-2, log: true}
    network.policy: [[64, 64], [128]]
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import at_least, check_env, make_parser, run_command
from ppo.experiments.sweep_file import load_sweep
from ppo.system.extras import require


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("sweep", __doc__)
    parser.add_argument("file", metavar="SWEEP.yaml")
    parser.add_argument(
        "--trials", type=at_least(1), metavar="N", help="in all; default: the file's"
    )
    parser.add_argument(
        "--workers", type=at_least(1), metavar="N", help="default: one per CPU, or per GPU"
    )
    parser.add_argument("--storage", metavar="URL", help="a database that several machines share")
    parsed = parser.parse_args(argv)
    return run_command(lambda: _sweep(parsed), prints_result=False)


def _sweep(arguments: argparse.Namespace) -> None:
    changes = {name: value for name, value in vars(arguments).items() if value and name != "file"}
    sweep = load_sweep(Path(arguments.file).expanduser(), changes)
    if "env.id" not in sweep.space:
        check_env(sweep.base)
    require("optuna", "sweep", "A sweep")
    from ppo.experiments.search import search

    search(sweep)


if __name__ == "__main__":
    sys.exit(main())
