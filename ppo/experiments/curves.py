"""The learning curves of a report."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from ppo.errors import ConfigError, printable
from ppo.experiments.groups import Group
from ppo.experiments.statistics import bootstrap_interval
from ppo.records.atomic import writing

_POINTS, _MOST_COLUMNS, _MOST_IN_LEGEND = 100, 3, 10


def band(group: Group, x: str, metric: str) -> NDArray[Any]:
    """Compute a group's mean curve and its interval, as the four rows x, mean, low and high.

    At each x, the runs that have got that far count.
    """
    curves = [np.array(points).T for run in group.runs if (points := run.curve(x, metric))]
    if not curves:
        return np.empty((4, 0))
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    if len(grid) > _POINTS:
        grid = np.linspace(grid[0], grid[-1], _POINTS)
    rows = []
    for point in grid:
        values = [np.interp(point, xs, ys) for xs, ys in curves if xs[0] <= point <= xs[-1]]
        if values:
            rows.append([point, np.mean(values), *bootstrap_interval(values, resamples=2000)])
    return np.array(rows).T


def draw(groups: Sequence[Group], path: Path, x: str, metric: str | None) -> None:
    """Save a figure with a panel of learning curves for each env.

    Without `metric`, a panel shows the evaluation return, or failing that the training return.
    """
    envs = list(dict.fromkeys(group.env for group in groups))
    columns = min(len(envs), _MOST_COLUMNS)
    rows = math.ceil(len(envs) / columns)
    figure = Figure((6 * columns, 4.5 * rows), layout="constrained")
    drawn = False
    for place, env in enumerate(envs, 1):
        of_env = [group for group in groups if group.env == env]
        evaluated = all(any(run.curve(x, "eval_return") for run in group.runs) for group in of_env)
        column = metric or ("eval_return" if evaluated else "train_return")
        drawn |= _panel(figure.add_subplot(rows, columns, place), of_env, x, column)
    if not drawn:
        raise ConfigError(
            f"no run has {metric or 'a return'} in its results.csv, so there is no plot"
        )
    with writing(path):
        figure.savefig(path, dpi=150)


def _panel(axes: Any, groups: Sequence[Group], x: str, metric: str) -> bool:
    """Draw one env's groups, and return whether any of them has a curve."""
    # The best first, since a sweep has more configs than a legend can name.
    for rank, group in enumerate(sorted(groups, key=lambda g: -np.mean(g.scores or [-np.inf]))):
        xs, middle, low, high = band(group, x, metric)
        if not len(xs):
            continue
        count = "1 run" if len(group.runs) == 1 else f"{len(group.runs)} runs"
        label = textwrap.fill(f"{group.label} ({count})" if group.label else count, 80)
        style = (
            {"label": _without_math(label)}
            if rank < _MOST_IN_LEGEND
            else {"color": "0.8", "zorder": 1}
        )
        (line,) = axes.plot(xs, middle, marker="o" if len(xs) == 1 else None, **style)
        axes.fill_between(xs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(title=_without_math(groups[0].env), ylabel=_without_math(metric.replace("_", " ")))
    axes.set_xlabel({"step": "steps", "time": "seconds"}[x])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    return bool(axes.lines)


def _without_math(text: str) -> str:
    return printable(text).replace("$", r"\$")  # or matplotlib would read a formula
