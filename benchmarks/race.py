"""Timing several trainers in turn, so that a slow minute of the machine hits them all alike."""

import multiprocessing
import statistics
import time
from typing import Any

from benchmarks import contender

Figures = dict[str, Any]


def race(entries: dict[str, tuple[Any, ...]], rounds: int, seconds: float) -> dict[str, Figures]:
    """Let trainers take turns, and return each one's figures as medians over the rounds.

    An entry is a function of contender.py or peers.py, and its arguments.
    """
    try:
        return _take_turns(entries, rounds, seconds)
    finally:  # if one has failed, the others would wait for their turn forever
        for process in multiprocessing.active_children():
            process.kill()


def _take_turns(
    entries: dict[str, tuple[Any, ...]], rounds: int, seconds: float
) -> dict[str, Figures]:
    context = multiprocessing.get_context("spawn")
    running, results = {}, {}
    for name, (trainer, *arguments) in entries.items():
        ours, theirs = context.Pipe()
        process = context.Process(
            target=contender.main, args=(theirs, time.time(), trainer, arguments)
        )
        process.start()
        theirs.close()
        running[name], results[name] = (process, ours), ours.recv()
    laps: dict[str, list[Figures]] = {name: [] for name in entries}
    for _ in range(rounds):
        for name, (_, connection) in running.items():
            connection.send(seconds)
            laps[name].append(connection.recv())
    for name, (process, connection) in running.items():
        connection.send(None)
        process.join()
        speeds = [lap["speed"] for lap in laps[name]]
        results[name] |= {
            key: statistics.median(lap[key] for lap in laps[name]) for key in laps[name][0]
        }
        results[name]["spread"] = (max(speeds) - min(speeds)) / 2 / results[name]["speed"]
    return results


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(len(row[i]) for row in [header, *rows]) for i in range(len(header))]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |", flush=True)
    print()


def print_goal(peer: str, ratio: float, goal: float, device: str) -> None:
    """Say whether a ratio of speeds reaches its goal on a GPU. A rehearsal has none."""
    verdict = f"goal {goal:g}: {'met' if ratio >= goal else 'MISSED'}"
    if device == "cpu":
        verdict = "on the CPU"
    print(f"{ratio:.2f} x {peer} ({verdict})", flush=True)
