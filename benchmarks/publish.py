"""Store folders of seeds, each named after its config, and redraw the results page's pictures.

python -m ppo.train acrobot --seeds 0-2 run.dir=runs/acrobot
python -m benchmarks.publish runs/acrobot
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks import store
from benchmarks.race import print_table
from benchmarks.study.plan import FIRST_TUNING_SEED, SB3
from benchmarks.study.runs import curve_of
from ppo.experiments.groups import find_groups
from ppo.experiments.statistics import bootstrap_interval
from ppo.records.run_folder import read_facts

DOCS = Path(__file__).parent.parent / "docs"
PUBLISHED = {  # config: the best published mean
    "cartpole": 500,
    "pendulum": -172,
    "acrobot": -73.5,
    "mountaincar": -110,
    "mountaincar_continuous": 88,
    "lunarlander": 242,
    "minigrid_doorkey": 0.964,
    "halfcheetah": 5819,
}
PUBLISHED_UNTUNED = {  # env: the best published mean of a config that serves all six
    "HalfCheetah-v5": 6299,
    "Hopper-v5": 3450,
    "Walker2d-v5": 4319,
    "Ant-v5": 4296,
    "Humanoid-v5": 1106,
    "Swimmer-v5": 274,
}
HEADLINE = "Walker2d-v5"  # the one of those that the defaults were not tuned on
STYLES = {"defaults 2": ("ppo", "tab:blue"), SB3: ("Stable-Baselines3", "tab:orange")}

Rows = list[dict[str, str]]


def record(folder: Path) -> None:
    (group,) = find_groups([folder])
    for run in group.runs:
        if run.score is None:
            raise SystemExit(f"{run.path} has not finished.")
        by_step, by_time = (run.curve(x, "train_return") for x in ("step", "time"))
        curve = [(step, *timed) for (step, _), timed in zip(by_step, by_time, strict=True)]
        seed, steps = run.config.run.seed, run.config.ppo.total_steps
        seconds = read_facts(run.path)["seconds"]
        store.save(store.Result(group.env, folder.name, seed, steps, run.score, seconds, curve))


def select(name: str, **wanted: str) -> Rows:
    return [row for row in store.read(name) if wanted.items() <= row.items()]


def config_curves(name: str) -> list[store.Curve]:
    by_seed = defaultdict(list)
    for row in select("curves", trainer=name):
        by_seed[row["seed"]].append(tuple(float(row[x]) for x in ("step", "seconds", "return")))
    return list(by_seed.values())


def study_curves(env: str, variant: str) -> list[store.Curve]:
    """Return the curves of the seeds that score, without those of the seeds that were tuned on."""
    rows = select("study", env=env, variant=variant)
    return [curve_of(row) for row in rows if int(row["seed"]) < FIRST_TUNING_SEED]


def draw_seeds(
    axes: Axes, curves: list[store.Curve], label: str | None, color: str, timed: bool = False
) -> None:
    """Draw a line for each seed, since three are too few to hide behind a band."""
    for number, curve in enumerate(curves):
        steps, seconds, returns = zip(*curve, strict=True)
        axes.plot(
            seconds if timed else steps, returns, color=color, label=None if number else label
        )
    if not timed:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def draw_published(axes: Axes, title: str, score: float) -> None:
    axes.axhline(score, color="0.3", linestyle="--", label="best published score")
    axes.autoscale_view()
    axes.set_title(title, fontsize=10)


def panels(rows: int, columns: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((2.9 * columns, 2.7 * rows), layout="constrained")
    figure.supxlabel("steps", fontsize=10)
    figure.supylabel("training return", fontsize=10)
    return figure, list(figure.subplots(rows, columns).flat)


def draw_configs() -> None:
    figure, all_axes = panels(2, len(PUBLISHED) // 2)
    for axes, (name, published) in zip(all_axes, PUBLISHED.items(), strict=True):
        draw_seeds(axes, config_curves(name), None, "tab:blue")
        draw_published(axes, name, published)
    all_axes[0].legend(fontsize=8, loc="lower right")
    figure.savefig(DOCS / "configs.png", dpi=90)


def draw_defaults() -> None:
    figure, all_axes = panels(2, len(PUBLISHED_UNTUNED) // 2)
    for axes, (env, published) in zip(all_axes, PUBLISHED_UNTUNED.items(), strict=True):
        for variant, style in STYLES.items():
            draw_seeds(axes, study_curves(env, variant), *style)
        draw_published(axes, env, published)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(DOCS / "defaults.png", dpi=90)


def draw_headline() -> None:
    headline = Figure((6, 3.6), layout="constrained")
    timed = headline.add_subplot()
    for variant, style in STYLES.items():
        draw_seeds(timed, study_curves(HEADLINE, variant), *style, timed=True)
    timed.set(xlabel="seconds on one CPU core", ylabel="training return", xlim=0)
    timed.set_title(f"{HEADLINE}: 1M steps, default settings, a line per seed", fontsize=10)
    timed.legend(frameon=False)
    headline.savefig(DOCS / "headline.png", dpi=110)


def cells(rows: Rows) -> list[str]:
    """Format the scores, their mean with its interval, and the mean time."""
    scores = [float(row["score"]) for row in rows]
    mean, low, high = map(format_score, (np.mean(scores), *bootstrap_interval(scores)))
    seconds = np.mean([float(row["seconds"]) for row in rows])
    return [
        ", ".join(map(format_score, scores)),
        f"**{mean}** [{low}, {high}]",
        f"{seconds:,.0f} s",
    ]


def format_score(value: float) -> str:
    digits = 1
    if abs(value) >= 1000:
        digits = 0
    elif abs(value) < 1:
        digits = 3
    return f"{value:,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    for folder in parser.parse_args().folders:
        record(folder)
    draw_configs()
    draw_defaults()
    draw_headline()
    by_run = defaultdict(list)
    for row in store.read("scores"):
        by_run[row["env"], row["trainer"]].append(row)
    header = ["env", "trainer", "scores by seed", "mean [95%]", "time"]
    print_table(header, [[*key, *cells(rows)] for key, rows in by_run.items()])


if __name__ == "__main__":
    main()
