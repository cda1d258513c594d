"""Train a policy.

examples:
  ppo train configs/cartpole.yaml
  ppo train cartpole run.seed=1 ppo.learning_rate=3e-4
  ppo train env.id=Pendulum-v1 ppo.total_steps=2e5
  ppo train --resume runs/my-run ppo.total_steps=1e6
"""

import sys
from collections.abc import Sequence

from ppo.command import load_arguments, make_parser, run_command
from ppo.config.loading import shipped_configs


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("train", __doc__)
    parser.add_argument(
        "config",
        nargs="?",
        help=f"a YAML file, or a shipped config: {', '.join(shipped_configs())}",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="override a config key")
    parser.add_argument("--resume", metavar="RUN", help="go on with the run in this folder")
    parsed = parser.parse_intermixed_args(argv)
    if parsed.resume is not None:
        if parsed.config is not None and "=" not in parsed.config:
            parser.error("a resumed run has its own config; give only key=value overrides")
        overrides = [*filter(None, [parsed.config]), *parsed.overrides]
        return run_command(lambda: _resume(parsed.resume, overrides))
    if parsed.config is None:
        parser.error("give a config, --resume RUN, or at least env.id=ID")
    return run_command(lambda: _train(parsed.config, parsed.overrides))


def _train(first: str, overrides: Sequence[str]) -> None:
    config = load_arguments(first, overrides)
    from ppo.trainer import PPO

    PPO(config).train()


def _resume(run: str, overrides: Sequence[str]) -> None:
    from ppo.trainer import PPO

    PPO.resume(run, overrides).train()


if __name__ == "__main__":
    sys.exit(main())
