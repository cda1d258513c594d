"""results.csv: a row per iteration."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from ppo.records.atomic import write_atomically

_SCORES = ("return", "length", "success", "normalized_score")


class ResultsFile:
    """A metric's column is its TensorBoard tag with _ for /. A new metric adds a column."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns = ["step", "iteration", "time"]
        self._columns += [f"{kind}_{score}" for kind in ("train", "eval") for score in _SCORES]
        self._rewrite([])

    def append(self, metrics: Mapping[str, float]) -> None:
        row = {tag.replace("/", "_"): value for tag, value in metrics.items()}
        if added := [name for name in row if name not in self._columns]:
            with self.path.open(newline="", encoding="utf-8") as file:
                rows = list(csv.DictReader(file))
            self._columns += added
            self._rewrite(rows)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path, text.getvalue().encode())
