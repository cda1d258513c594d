"""Trains those runs of the study that are not stored yet, and prints all that are.

Each run is stored as it ends, so the command can be stopped and given again.
"""

import argparse
import csv
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import store
from benchmarks.defaults import mean_score, train_sb3
from benchmarks.race import print_table
from benchmarks.study.plan import SB3, STAGES, VARIANTS, Run
from ppo import PPO, load_config
from ppo.records.run_folder import read_facts

COMMON = "run.threads=1 env.workers=1 run.device=cpu run.verbose=false env.quiet=true"
Row = dict[str, str]


def key_of(run: Run) -> Row:
    task = run.task
    return {
        "env": task.env,
        "steps": str(task.steps),
        "variant": run.variant,
        "seed": str(run.seed),
    }


def measure(run: Run) -> Row:
    """Train once on one core, and score the final policy on the plain env."""
    task, began, findings = run.task, time.time(), []
    if run.variant == SB3:
        act, _ = train_sb3(task.env, task.steps, run.seed, began)
    else:
        settings = f"{COMMON} {VARIANTS[run.variant]} env.id={task.env} run.seed={run.seed}"
        with tempfile.TemporaryDirectory() as folder:
            own = [f"ppo.total_steps={task.steps}", f"run.dir={folder}"]
            agent = PPO(load_config(None, [*settings.split(), *own]))
            agent.train()
            act, findings = agent.policy.act, read_facts(Path(folder))["findings"]
    seconds = time.time() - began
    score = mean_score(task.env, act, task.episodes)
    return key_of(run) | {
        "score": f"{score:.6g}",
        "seconds": str(round(seconds)),
        "findings": " ".join(finding["name"] for finding in findings),
    }


def stored(run: Run, rows: list[Row]) -> Row | None:
    return next((row for row in rows if key_of(run).items() <= row.items()), None)


def train_missing(runs: list[Run], jobs: int) -> None:
    rows = store.read("study")
    missing = [run for run in runs if stored(run, rows) is None]
    with multiprocessing.get_context("spawn").Pool(jobs, maxtasksperchild=1) as pool:
        for row in pool.imap_unordered(measure, missing):
            with open(store.FOLDER / "study.csv", "a", newline="") as file:
                writer = csv.DictWriter(file, list(row), lineterminator="\n")
                if not file.tell():
                    writer.writeheader()
                writer.writerow(row)
            print(*row.values(), flush=True)


def summarize(runs: list[Run]) -> None:
    rows, groups = store.read("study"), defaultdict(list)
    for run in runs:
        if row := stored(run, rows):
            groups[row["env"], row["steps"], row["variant"]].append(row)
    table = []
    for key, group in groups.items():
        score, seconds = (
            statistics.fmean(float(r[x]) for r in group) for x in ("score", "seconds")
        )
        scores = ", ".join(row["score"] for row in group)
        findings = {name for row in group for name in row["findings"].split()}
        table.append([*key, scores, f"{score:.5g}", f"{seconds:.0f}", " ".join(sorted(findings))])
    print_table(["env", "steps", "variant", "scores", "mean", "seconds", "findings"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--envs", nargs="+", default=[""], help="parts of the names to keep")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, a core each")
    parser.add_argument("--stored", action="store_true", help="only summarise the stored runs")
    given = parser.parse_args()
    for stage in given.stages:
        runs = [run for run in STAGES[stage] if any(x in run.task.env for x in given.envs)]
        if not given.stored:
            train_missing(runs, given.jobs)
        print(f"Stage {stage}:")
        summarize(runs)


if __name__ == "__main__":
    main()
