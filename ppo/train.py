"""Train a policy.

examples:
  ppo train configs/cartpole.yaml
  ppo train cartpole run.seed=1 ppo.learning_rate=3e-4
  ppo train env.id=Pendulum-v1 ppo.total_steps=2e5
  ppo train cartpole --seeds 0-4
  ppo train --resume runs/my-run ppo.total_steps=1e6
  torchrun --nproc-per-node 2 --max-restarts 3 -m ppo.train cartpole
"""

import argparse
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import at_least, importing_quickly, load_arguments, make_parser, run_command
from ppo.config.keys import Config
from ppo.config.loading import shipped_configs
from ppo.errors import ConfigError
from ppo.experiments.seeds import plan_seeds, seed_runs, train_seeds
from ppo.records.run_folder import folder_of_job
from ppo.system.machine import torchrun_job

_MOST_SEEDS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("train", __doc__)
    parser.add_argument(
        "config",
        nargs="?",
        help=f"a YAML file, or a shipped config: {', '.join(shipped_configs())}",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="override a config key")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", metavar="RUN", help="go on with a run, or a folder of seeds")
    either.add_argument("--seeds", type=_seeds, help="a run for each seed: 0-4, or 1,5,9")
    parser.add_argument(
        "--jobs", type=at_least(1), metavar="N", help="seeds at a time (one per CPU, or per GPU)"
    )
    parsed = parser.parse_intermixed_args(argv)
    if parsed.resume is None and parsed.config is None:
        parser.error("give a config, --resume RUN, or at least env.id=ID")
    if parsed.resume is not None and parsed.config is not None and "=" not in parsed.config:
        parser.error("a resumed run has its own config; give only key=value overrides")
    return run_command(lambda: _train(parsed), prints_result=False)


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MOST_SEEDS:
            raise argparse.ArgumentTypeError(f"expected seeds such as 0-4 or 1,5,9, got {text!r}")
        seeds += span
    return list(dict.fromkeys(seeds))


def _train(arguments: argparse.Namespace) -> None:
    words = [*filter(None, [arguments.config]), *arguments.overrides]
    run = Path(arguments.resume).expanduser() if arguments.resume else None
    several = bool(arguments.seeds) or (run is not None and bool(seed_runs(run)))
    if several and torchrun_job() is not None:
        raise ConfigError("torchrun trains one run; several seeds need no torchrun")
    if arguments.jobs and not several:
        raise ConfigError("--jobs needs --seeds, or --resume with a folder of seeds")
    if several and run:
        train_seeds(run, words, arguments.jobs)
    elif several:
        folder = plan_seeds(load_arguments(words[0], words[1:]), arguments.seeds)
        train_seeds(folder, [], arguments.jobs)
    elif run:
        with importing_quickly():
            from ppo.trainer import PPO

        PPO.resume(run, words).train()
    else:
        _train_new(load_arguments(words[0], words[1:]))


def _train_new(config: Config) -> None:
    """Train a new run, or go on with the one that this torchrun job began before a restart."""
    with importing_quickly():
        from ppo.assembly.joining import join_ranks
        from ppo.trainer import PPO

    begun = None
    if (job := torchrun_job()) is not None:  # which runs this same command again after a failure
        config.origin.job = f"{job} {hashlib.sha256(config.model_dump_json().encode()).hexdigest()}"
        begun = join_ranks().from_rank0(lambda: folder_of_job(config))
    agent = PPO(config) if begun is None else PPO.resume(begun)
    agent.train()


if __name__ == "__main__":
    sys.exit(main())
