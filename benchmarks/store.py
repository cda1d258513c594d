"""The measured scores and learning curves, as two small CSV files in benchmarks/results."""

import csv
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).parent / "results"
CURVE_POINTS = 25
_KEY = ("env", "trainer", "seed")

Curve = list[tuple[float, float, float]]  # step, seconds, return of training episodes


@dataclass
class Result:
    """One training run: its final score, its time and its learning curve."""

    env: str
    trainer: str  # "defaults", "sb3", or the name of a config
    seed: int
    steps: int
    score: float
    seconds: float
    curve: Curve


def save(result: Result) -> None:
    """Store a result, in place of an earlier one of the same env, trainer and seed."""
    key = {name: str(getattr(result, name)) for name in _KEY}
    score = {
        "steps": result.steps,
        "score": f"{result.score:.6g}",
        "seconds": round(result.seconds),
    }
    curve = [
        {"step": round(step), "seconds": f"{seconds:.1f}", "return": f"{value:.4g}"}
        for step, seconds, value in thinned(result.curve, result.steps)
    ]
    FOLDER.mkdir(exist_ok=True)
    with FileLock(FOLDER / ".lock"):
        for name, new in ("scores", [score]), ("curves", curve):
            kept = [row for row in read(name) if not key.items() <= row.items()]
            rows = [*kept, *(key | row for row in new)]
            rows.sort(key=lambda row: (row["env"], row["trainer"], int(row["seed"])))
            with open(FOLDER / f"{name}.csv", "w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows)


def read(name: str) -> list[dict[str, str]]:
    path = FOLDER / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def thinned(curve: Curve, steps: int) -> list[tuple[float, ...]]:
    """Reduce a curve to one mean point for each equal share of the budget."""
    shares = defaultdict(list)
    for point in curve:
        shares[min(int(point[0] * CURVE_POINTS / steps), CURVE_POINTS - 1)].append(point)
    return [tuple(map(statistics.fmean, zip(*points, strict=True))) for points in shares.values()]
