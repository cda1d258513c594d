"""Draw the Markov state that the network receives.

A run is played by its trained policy, and a config by an untrained one.

examples:
  ppo show cartpole env.markov_length=4
  ppo show runs/my-run --steps 50 -o state.png
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ppo.command import at_least, load_arguments, make_parser, run_command
from ppo.config.keys import EvalEnvConfig
from ppo.errors import ConfigError

if TYPE_CHECKING:
    from ppo.rollout.base_collector import BaseCollector


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("show", __doc__)
    parser.add_argument("source", metavar="CONFIG_OR_RUN", help="a config, or a run folder")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="override a config key")
    parser.add_argument("-o", "--output", default="markov_state.png", metavar="FILE.png")
    parser.add_argument("--steps", type=at_least(0), default=8, help="steps played first (8)")
    parser.add_argument("--window", action="store_true", help="also open the picture")
    parser.add_argument("--wait", action="store_true", help="wait for Enter before exiting")
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _show(parsed))


def _show(arguments: argparse.Namespace) -> None:
    is_run = Path(arguments.source, "checkpoints").is_dir() or arguments.source.endswith(".pt")
    if is_run:
        collector = _from_run(arguments.source, arguments.overrides)
    else:
        collector = _from_config(arguments.source, arguments.overrides)
    from ppo.diagnostics.markov_image import draw_inputs, present

    with closing(collector.envs):
        states = collector.preview(arguments.steps)
    parts = collector.policy.picture_of(states)
    try:
        present(draw_inputs(parts), arguments.output, arguments.window, arguments.wait)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot write {arguments.output}: {error}") from None
    shape = getattr(parts.get(""), "shape", None)
    if shape and len(shape) > 3:  # the picture has moved the channels
        shape = states.shape[1:]
    form = f"shape {tuple(shape)}" if shape else ", ".join(name or "text" for name in parts)
    print(f"Wrote {arguments.output}: a state of {form}, oldest frame first")


def _from_config(source: str, overrides: Sequence[str]) -> "BaseCollector":
    """Return a collector that plays a config's env with an untrained policy."""
    config = load_arguments(source, overrides).replace(
        "run", dir=None, device="cpu", engine="eager"
    )
    config = config.replace("eval", env=EvalEnvConfig())
    config = config.replace("ppo", total_steps=1)  # so that no workers are started
    from ppo.trainer import PPO

    collector: BaseCollector = PPO(config).collector
    return collector


def _from_run(source: str, overrides: Sequence[str]) -> "BaseCollector":
    """Return a collector that plays a run's training env with its trained policy."""
    from ppo.assembly.collecting import previewing_collector
    from ppo.evaluation.games import evaluator_class
    from ppo.policy.loading import load_with_overrides
    from ppo.records.checkpoints import load_checkpoint
    from ppo.system.seeding import seed_everything

    _, data = load_checkpoint(source, "last")
    policy, config = load_with_overrides(data, overrides)
    config = config.replace("eval", env=EvalEnvConfig())  # the picture is of the training env
    with config.origin.locating():
        envs = evaluator_class(policy)(policy, config).open(episodes=1)
    seed_everything(config.run.seed)
    return previewing_collector(envs, policy, config)


if __name__ == "__main__":
    sys.exit(main())
