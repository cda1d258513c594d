"""A run's records: results.csv, TensorBoard and run.json, kept in step with its checkpoints."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ppo.config.schema import Config
from ppo.records.atomic import writing
from ppo.records.board import Board
from ppo.records.results import ResultsFile
from ppo.records.run_folder import write_json


class Logbook:
    """Given a checkpoint's `training`, it drops all that was logged after its bookmark."""

    def __init__(self, folder: Path, config: Config, saved: Mapping[str, Any] | None) -> None:
        self._folder = folder
        self.facts: dict[str, Any] = {"started": _now()}  # for run.json
        with suppress(OSError, ValueError):
            before = json.loads((folder / "run.json").read_bytes())
            self.facts |= {key: before[key] for key in ("started", "resumes") if key in before}
        self.iterations, next_step = 0, 0  # how many have been logged, counting from iteration 0
        if saved is not None:
            self.iterations = saved.get("logged_iterations", saved["iteration"] + 1)
            next_step = saved["steps"] + 1 if self.iterations else 0
        self._began: float = time.monotonic() - (saved or {}).get("seconds", 0.0)
        with writing(folder / "checkpoints"):
            (folder / "checkpoints").mkdir(exist_ok=True)
        self._results = ResultsFile(folder / "results.csv", self.iterations)
        self.board = Board(folder, next_step, (saved or {}).get("event_files", {}))
        self.board.add_hparams(config.model_dump(), folder.resolve().name, next_step)

    @property
    def seconds(self) -> float:
        """Of training, over all sittings."""
        return round(time.monotonic() - self._began, 3)

    def log(self, metrics: dict[str, float], step: int, iteration: int) -> None:
        self._results.append(metrics | {"step": step, "iteration": iteration, "time": self.seconds})
        self.board.add_scalars(metrics, step)
        self.iterations = iteration + 1

    def bookmark(self) -> dict[str, Any]:
        """Put all that is logged on the disk, and say how far that is."""
        self._results.sync()
        files = self.board.sync()
        return {"logged_iterations": self.iterations, "event_files": files, "seconds": self.seconds}

    def note_resume(self, step: int, inexact: list[str]) -> None:
        entry = {"time": _now(), "step": step, "exact": not inexact, "reasons": inexact}
        self.facts.setdefault("resumes", []).append(entry)

    def report(self, status: str, facts: dict[str, Any]) -> None:
        state = {"status": status, "updated": _now(), "seconds": self.seconds}
        write_json(self._folder / "run.json", state | self.facts | facts)

    def close(self) -> None:
        self.board.close()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
