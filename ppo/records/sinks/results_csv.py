"""Writing and reading results.csv, which has a row per iteration."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppo.errors import printable
from ppo.records.atomic import sync, write_atomically, writing
from ppo.records.sinks.sink import LogStart, Moment, Sink

_SCORES = ("return", "length", "success", "normalized_score")


class ResultsSink(Sink):
    """Writes each iteration as a row of results.csv."""

    def __init__(self, start: LogStart) -> None:
        self._file = ResultsFile(start.folder / "results.csv", start.iterations)

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        if moment.iteration is not None:
            place = {"step": moment.step, "iteration": moment.iteration, "time": moment.seconds}
            self._file.append({**metrics, **place})

    def sync(self) -> dict[str, Any]:
        self._file.sync()
        return {}


class ResultsFile:
    """Writes each iteration's metrics as a row of a CSV file.

    A metric's column is its TensorBoard tag with _ for /. A new metric adds a column.
    Of a file that is there already, the rows of the first `iterations` are kept, counting from 0.
    """

    def __init__(self, path: Path, iterations: int = 0) -> None:
        self.path = path
        self._columns = ["step", "iteration", "time"]
        self._columns += [f"{kind}_{score}" for kind in ("train", "eval") for score in _SCORES]
        rows = self._read() if iterations and path.exists() else []
        self._rewrite([row for row in rows if int(row["iteration"]) < iterations])

    def append(self, metrics: Mapping[str, float]) -> None:
        row = {spreadsheet_text(tag.replace("/", "_")): value for tag, value in metrics.items()}
        if added := [name for name in row if name not in self._columns]:
            rows = self._read()
            self._columns += added
            self._rewrite(rows)
        with writing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def sync(self) -> None:
        with writing(self.path):
            sync(self.path)

    def _read(self) -> list[dict[str, str]]:
        """Return the rows of iterations, and take on the file's columns."""
        columns, rows = _read_table(self.path)
        self._columns = list(dict.fromkeys([*self._columns, *columns]))
        return [row for row in rows if row.get("iteration", "").isdecimal()]

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.path, text.getvalue().encode())


def read_rows(path: Path) -> list[dict[str, str]]:
    """Read the whole rows of a results.csv, by column. A file that cannot be read has none."""
    try:
        return _read_table(path)[1]
    except OSError:
        return []


def _read_table(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    text = path.read_text("utf-8-sig", errors="replace")
    # A crash, or a write that is under way, may have cut the last line short.
    reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]), restval="")
    rows = [row for row in reader if None not in row]  # None holds the cells that have no column
    return list(reader.fieldnames or []), rows


def spreadsheet_text(text: str) -> str:
    """Make text safe for a cell: a leading quote keeps it from being run as a formula."""
    name = printable(text).replace("\n", " ")
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
