"""Trains those runs of the study that are not stored yet, and prints all that are.

Each run is stored as it ends, so the command can be stopped and given again.
"""

import argparse
import statistics
from collections import defaultdict

from benchmarks import store
from benchmarks.race import print_table
from benchmarks.study.plan import STAGES, Run
from benchmarks.study.runs import stored, train_missing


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
