"""Compares whole candidate settings, on the envs that the defaults are chosen on.

The stored table is also the plan: each of its rows is trained again, and its score replaced.
"""

import argparse
import csv
import statistics
import tempfile
from collections import defaultdict

from benchmarks import store
from benchmarks.race import print_table
from ppo import PPO, load_config

COMMON = (
    "ppo.defaults=1 run.engine=compiled run.threads=1 env.workers=1 eval.every=0 run.verbose=false"
)


def train(run: dict[str, str]) -> float:
    task = "env.id={env} ppo.total_steps={steps} eval.test_episodes={episodes} run.seed={seed}"
    overrides = f"{COMMON} {task.format(**run)} {run['settings']}".split()
    with tempfile.TemporaryDirectory() as folder:
        return PPO(load_config(None, [*overrides, f"run.dir={folder}"])).train().mean_return


def measure() -> None:
    runs = [run | {"score": f"{train(run):.6g}"} for run in store.read("candidates")]
    with open(store.FOLDER / "candidates.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(runs[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", action="store_true", help="only summarise the stored runs")
    if not parser.parse_args().stored:
        measure()
    scores = defaultdict(list)
    for run in store.read("candidates"):
        scores[run["env"], run["steps"], run["settings"]].append(float(run["score"]))
    rows = [
        [*key, str(len(by_seed)), f"{statistics.fmean(by_seed):.4g}"]
        for key, by_seed in scores.items()
    ]
    print_table(["env", "steps", "settings", "seeds", "mean"], rows)


if __name__ == "__main__":
    main()
