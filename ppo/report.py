"""Compare runs. Those that differ only in their seed make one row, and one curve.

examples:
  ppo report runs
  ppo report runs/small runs/large -o curves.png --csv table.csv
"""

import argparse
import sys
from collections.abc import Sequence

from ppo.command import make_parser, run_command
from ppo.experiments.groups import find_groups
from ppo.experiments.tables import as_csv, as_markdown
from ppo.records.atomic import output_path, write_atomically
from ppo.system.extras import require


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("report", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder with runs in it")
    parser.add_argument("-o", "--output", metavar="FILE.png", help="plot the learning curves")
    parser.add_argument("--csv", metavar="FILE", help="write the table as CSV")
    parser.add_argument("--markdown", metavar="FILE", help="write the table that is printed")
    parser.add_argument("--x", choices=["step", "time"], default="step", help="the plot's x axis")
    parser.add_argument("--metric", help="the column of results.csv to plot (eval_return)")
    parsed = parser.parse_intermixed_args(argv)
    return run_command(lambda: _report(parsed))


def _report(arguments: argparse.Namespace) -> None:
    plot = output_path(arguments.output, ".png", ".svg", ".pdf") if arguments.output else None
    named = (arguments.csv, as_csv), (arguments.markdown, as_markdown)
    tables = [(output_path(name), write) for name, write in named if name]
    if plot:
        require("matplotlib", "plot", "The plot")
    groups = find_groups(arguments.runs)
    print(as_markdown(groups), end="")
    for path, write in tables:
        write_atomically(path, write(groups).encode())
    if plot:
        from ppo.experiments.curves import draw

        column = arguments.metric.replace("/", "_") if arguments.metric else None
        draw(groups, plot, arguments.x, column)


if __name__ == "__main__":
    sys.exit(main())
