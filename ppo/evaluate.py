"""Score a trained run.

With no options this repeats the run's final test.

examples:
  ppo evaluate runs/my-run
  ppo evaluate runs/my-run --checkpoint best --episodes 100 --json
  ppo evaluate runs/my-run --video episode.gif
  ppo evaluate runs/my-run --episodes 50 --record demos.npz
  ppo evaluate runs/my-game --opponent random --episodes 1000
  ppo evaluate runs/my-run eval.random_when_stuck=true env.kwargs.g=12
"""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

from ppo.command import at_least, make_parser, run_command
from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.errors import warn
from ppo.records.atomic import output_path, write_atomically
from ppo.system.seeding import Stream, derive_seed

if TYPE_CHECKING:
    from ppo.policy.policy import Policy


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("evaluate", __doc__)
    parser.add_argument("run", help="a run folder, or a checkpoint file")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="an env or eval key")
    parser.add_argument("--episodes", type=at_least(1), metavar="N", help="default: the run's own")
    parser.add_argument("--seed", type=at_least(0), metavar="S", help="default: the run's own")
    parser.add_argument("--checkpoint", choices=["last", "best"], default="last")
    parser.add_argument("--stochastic", action="store_true", help="sample the actions")
    parser.add_argument(
        "--opponent", metavar="WHO", help="in a game: random, another run, snapshots or none"
    )
    parser.add_argument("--video", metavar="FILE.gif", help="also record the first episode")
    parser.add_argument("--record", metavar="FILE.npz", help="save the episodes for pretrain.data")
    parser.add_argument("--render", action="store_true", help="play in the env's own window")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _evaluate(parsed))


def _evaluate(arguments: argparse.Namespace) -> None:
    record = arguments.record and output_path(arguments.record, ".npz")
    from ppo.envs.quiet import output_sent_to
    from ppo.evaluation.games import evaluator_class
    from ppo.evaluation.recorder import Recorder
    from ppo.evaluation.video import window_evaluator
    from ppo.policy.loading import load_with_overrides
    from ppo.pretraining.npz_format import write_npz
    from ppo.records.checkpoints import load_checkpoint
    from ppo.system.waiting import Waits

    # What the user's code prints must not end up inside the JSON.
    with output_sent_to(sys.stderr, 2) if arguments.json else nullcontext():
        _, saved = load_checkpoint(arguments.run, arguments.checkpoint)
        policy, config = load_with_overrides(saved, arguments.overrides)
        if arguments.opponent is not None:
            config = load_config(config, {"eval.opponent": arguments.opponent})
        changes = saved["training"].get("env_changes", {}).get("changes")  # which `best` lacks
        if config.eval.source == "training" and (changes or config.env.schedules):
            warn(
                "The run was scored on its training envs, as env.schedules or training_envs had "
                "changed them. These envs are new ones; give them such values in env.kwargs."
            )
        with config.origin.locating():
            if arguments.video is not None:
                _write_video(policy, config, arguments)
            waits = Waits.on_stream(2, config.env.quiet)
            make_evaluator = window_evaluator if arguments.render else evaluator_class(policy)
            with closing(make_evaluator(policy, config, waits=waits)) as evaluator:
                evaluator.restore(saved["training"])  # so that the run's own test is repeated
                episodes = arguments.episodes or evaluator.test_episodes
                if (envs := evaluator.open(episodes)).is_on_gpu:
                    policy.to(envs.device)
                evaluator.recorder = Recorder() if record else None
                result = evaluator.test(episodes, arguments.seed, not arguments.stochastic)
        if evaluator.recorder is not None:
            write_npz(record, evaluator.recorder.steps())
            print(f"Wrote {record}: {sum(result.lengths):,} steps in {result.episodes:,} episodes")
    print(json.dumps(result.to_dict()) if arguments.json else result)


def _write_video(policy: "Policy", config: Config, arguments: argparse.Namespace) -> None:
    from ppo.evaluation.video import FILE_SIDE, record_clip

    path = output_path(arguments.video, ".gif")
    seed = derive_seed(config.run.seed if arguments.seed is None else arguments.seed, Stream.TEST)
    clip = record_clip(policy, config, None, seed, FILE_SIDE, not arguments.stochastic)
    write_atomically(path, clip.gif())
    print(f"Wrote {path}: {len(clip.frames)} frames")


if __name__ == "__main__":
    sys.exit(main())
