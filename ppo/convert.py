"""Turn a Stable-Baselines3 PPO model into a run, to evaluate, export or train on.

A model's file does not name its env, so give env.id, or a config that has it. Stable-Baselines3
need not be installed, and no code in the files is run.

examples:
  ppo convert model.zip env.id=Hopper-v5 --vecnormalize vecnormalize.pkl -o runs/hopper
  ppo convert model.zip my_env.yaml -o runs/mine
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import importing_quickly, load_arguments, make_parser, run_command
from ppo.errors import printable
from ppo.records.run_folder import check_folder_is_free
from ppo.system.shell import shell_word


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("convert", __doc__)
    parser.add_argument("model", metavar="MODEL.zip", help="the file that model.save wrote")
    parser.add_argument("config", metavar="CONFIG|env.id=ID", help="a YAML file, or the env")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="override a config key")
    parser.add_argument("--vecnormalize", metavar="FILE.pkl", help="from VecNormalize.save")
    parser.add_argument("-o", "--output", metavar="RUN", help="default: a new folder under runs/")
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _convert(parsed), prints_result=False)


def _convert(arguments: argparse.Namespace) -> None:
    config = load_arguments(arguments.config, arguments.overrides)
    if arguments.output is not None:
        config = config.replace("run", dir=arguments.output)
    check_folder_is_free(config)
    with importing_quickly():
        from ppo.importing.conversion import convert
        from ppo.importing.sb3_files import read_model, read_normalizer

    model, normalizer = read_model(Path(arguments.model).expanduser()), None
    if arguments.vecnormalize is not None:
        normalizer = read_normalizer(Path(arguments.vecnormalize).expanduser())
    folder, notes = convert(model, normalizer, config)
    run = shell_word(folder)
    lines = [f"Converted {model.path} to {folder}.", *(f"- {note}" for note in notes)]
    lines.append(f"  check its score:  python -m ppo.evaluate {run}")
    lines.append(f"  train on:         python -m ppo.train --resume {run} ppo.total_steps=N")
    print(printable("\n".join(lines)))


if __name__ == "__main__":
    sys.exit(main())
