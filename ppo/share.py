"""Write a run as a folder that is ready for a model hub.

It holds the exported policy, a checkpoint, the config, a video, and a model card with the score.
Nothing is uploaded.

examples:
  ppo share runs/my-run -o ppo-CartPole-v1
  ppo share runs/my-run -o ppo-CartPole-v1 --episodes 100 --license mit --float32
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ppo.command import at_least, make_parser, run_command
from ppo.errors import ConfigError, printable
from ppo.exporting.writing import FORMATS, ExportOptions, add_export_flags, choose_format


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("share", __doc__)
    parser.add_argument("run", help="a run folder, or a checkpoint file")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="an env or eval key")
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a new one")
    parser.add_argument("--checkpoint", choices=["last", "best"], default="last")
    parser.add_argument("--episodes", type=at_least(1), metavar="N", help="default: the run's own")
    parser.add_argument("--license", type=_license, help="the hub's name for it, such as mit")
    parser.add_argument("--no-video", action="store_true", help="for an env that cannot be drawn")
    parser.add_argument("--format", choices=FORMATS, default="onnx")
    add_export_flags(parser)
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _share(parsed))


def _license(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+", text):
        raise argparse.ArgumentTypeError(f"expected a name such as apache-2.0, got {text!r}")
    return text.lower()


def _share(arguments: argparse.Namespace) -> None:
    folder = Path(arguments.output).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} already exists and is not an empty folder")
    options = ExportOptions(arguments.opset, arguments.float32)
    choose_format(Path(), arguments.format, options)
    from ppo.records.checkpoints import load_checkpoint
    from ppo.sharing.hub_folder import write_hub_folder

    _, saved = load_checkpoint(arguments.run, arguments.checkpoint)
    card = write_hub_folder(
        saved,
        arguments.overrides,
        folder,
        checkpoint=arguments.checkpoint,
        episodes=arguments.episodes,
        format=arguments.format,
        options=options,
        video=not arguments.no_video,
        license=arguments.license,
    )
    names = ", ".join(sorted(file.name for file in folder.iterdir()))
    print(printable(f"Wrote {folder}: {names}\nScore: {card.result}"))


if __name__ == "__main__":
    sys.exit(main())
