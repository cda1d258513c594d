"""Trains the study's runs and stores them, a row each, in benchmarks/results/study.csv."""

import csv
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

from filelock import FileLock

from benchmarks import store
from benchmarks.defaults import mean_score, train_ours, train_sb3
from benchmarks.study.plan import SB3, VARIANTS, Run

Row = dict[str, str]


def key_of(run: Run) -> Row:
    task = run.task
    return {
        "env": task.env,
        "steps": str(task.steps),
        "variant": run.variant,
        "seed": str(run.seed),
    }


def stored(run: Run, rows: list[Row]) -> Row | None:
    return next((row for row in rows if key_of(run).items() <= row.items()), None)


def curve_of(row: Row) -> store.Curve:
    points = (point.split(":") for point in row["curve"].split())
    return [(float(step), float(seconds), float(value)) for step, seconds, value in points]


def measure(run: Run) -> Row:
    """Train once on one core, and score the final policy on the plain env."""
    task, began = run.task, time.process_time()
    if run.variant == SB3:
        trained = train_sb3(task.env, task.steps, run.seed, began)
    else:
        trained = train_ours(task.env, task.steps, run.seed, began, VARIANTS[run.variant])
    seconds = time.process_time() - began
    curve = store.thinned(trained.curve, task.steps)
    return key_of(run) | {
        "score": f"{mean_score(task.env, trained.act, task.episodes):.6g}",
        "seconds": str(round(seconds)),
        "findings": " ".join(trained.findings),
        "curve": " ".join(f"{step:.0f}:{at:.1f}:{value:.4g}" for step, at, value in curve),
    }


def train_missing(runs: list[Run], jobs: int) -> None:
    """Train the runs that are not stored, each in a new process, and store each as it ends."""
    rows, spawn = store.read("study"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, spawn, max_tasks_per_child=1) as pool:
        futures = [pool.submit(measure, run) for run in runs if stored(run, rows) is None]
        try:
            for future in as_completed(futures):
                _append(future.result())
        finally:  # a failure or Ctrl-C does not wait for hours of queued runs
            pool.shutdown(cancel_futures=True)


def _append(row: Row) -> None:
    with (
        FileLock(store.FOLDER / ".lock"),
        open(store.FOLDER / "study.csv", "a", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)
    print("{env}, {variant}, seed {seed}: {score} in {seconds} s".format(**row), flush=True)
