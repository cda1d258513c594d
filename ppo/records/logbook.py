"""All that a run writes to its folder, with the logs kept in step with the checkpoints."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ppo.config.keys import Config
from ppo.errors import ConfigError, NonFiniteError
from ppo.records.atomic import writing
from ppo.records.checkpoints import (
    checkpoint_path,
    read_checkpoint,
    write_checkpoint,
    write_tensors,
)
from ppo.records.run_folder import RunFolder, read_facts, write_json
from ppo.records.sinks.results_csv import ResultsFile
from ppo.records.sinks.tensorboard import Board, Picture


class SilentLogbook:
    """That of a rank other than 0. It only keeps count. `saved` is a checkpoint's `training`."""

    def __init__(self, saved: Mapping[str, Any] | None) -> None:
        self.facts: dict[str, Any] = {"started": _now()}  # for run.json
        self.iterations = 0  # how many have been logged, counting from iteration 0
        if saved is not None:
            self.iterations = saved.get("logged_iterations", saved["iteration"] + 1)
        self._began: float = time.monotonic() - (saved or {}).get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        """Of training, over all sittings."""
        return round(time.monotonic() - self._began, 3)

    def log(self, metrics: dict[str, float], step: int, iteration: int) -> None:
        self.iterations = iteration + 1

    def note_resume(self, step: int, inexact: list[str]) -> None:
        entry = {"time": _now(), "step": step, "exact": not inexact, "reasons": inexact}
        self.facts.setdefault("resumes", []).append(entry)

    def take_over(self, fell_back: bool) -> dict[str, float] | None:
        """Make a resumed run's folder ours, and return the score of its `best`."""

    def log_test(self, metrics: dict[str, float], step: int) -> None: ...

    def show(self, tag: str, draw: Callable[[], Picture], step: int) -> None: ...

    def save(self, name: str, data: dict[str, Any]) -> None: ...

    def report(self, status: str, facts: dict[str, Any]) -> None: ...

    def report_nan(self, error: NonFiniteError, progress: dict[str, int]) -> None: ...

    def close(self) -> None: ...


class Logbook(SilentLogbook):
    """It begins by dropping whatever was logged after `saved`."""

    def __init__(self, folder: RunFolder, config: Config, saved: Mapping[str, Any] | None) -> None:
        super().__init__(saved)
        self._folder, self._config, path = folder, config, folder.path
        before = read_facts(path)
        self.facts |= {key: before[key] for key in ("started", "resumes") if key in before}
        with writing(path / "checkpoints"):
            (path / "checkpoints").mkdir(exist_ok=True)
        next_step = saved["steps"] + 1 if saved and self.iterations else 0
        self._results = ResultsFile(path / "results.csv", self.iterations)
        self._board = Board(path, next_step, (saved or {}).get("event_files", {}))
        self._board.describe(
            config.model_dump(exclude={"run": {"dir"}}),
            "/".join(path.resolve().parts[-2:]),
            next_step,
        )

    def log(self, metrics: dict[str, float], step: int, iteration: int) -> None:
        self._results.append(metrics | {"step": step, "iteration": iteration, "time": self.seconds})
        self._board.add_scalars(metrics, step)
        super().log(metrics, step, iteration)

    def take_over(self, fell_back: bool) -> dict[str, float] | None:
        path = self._folder.path
        self._folder.write_config(self._config)
        if fell_back and (last := checkpoint_path(path, "last")).exists():
            with writing(last):  # or the next save would put it in the place of the good one
                last.replace(checkpoint_path(path, "damaged"))
        # `best` may be younger than `last`, and must not give way to a worse policy.
        with suppress(ConfigError):
            return read_checkpoint(checkpoint_path(path, "best"))["training"]["best"]  # type: ignore[no-any-return]
        return None

    def log_test(self, metrics: dict[str, float], step: int) -> None:
        self._board.add_scalars(metrics, step)

    def show(self, tag: str, draw: Callable[[], Picture], step: int) -> None:
        self._board.add_picture(tag, draw(), step)

    def save(self, name: str, data: dict[str, Any]) -> None:
        if name == "last":  # it says how far the logs go, so they must reach the disk before it
            self._results.sync()
            logged = {"logged_iterations": self.iterations, "event_files": self._board.sync()}
            data["training"] |= logged | {"seconds": self.seconds}
        write_checkpoint(self._folder.path, name, data)

    def report(self, status: str, facts: dict[str, Any]) -> None:
        state = {"status": status, "updated": _now(), "seconds": self.seconds}
        write_json(self._folder.path / "run.json", state | self.facts | facts)

    def report_nan(self, error: NonFiniteError, progress: dict[str, int]) -> None:
        report, data = self._folder.path / "nan_report.json", self._folder.path / "nan_minibatch.pt"
        write_json(report, error.report | progress)
        write_tensors(data, error.tensors)
        error.add_note(f"  detail:       {report}\n  the bad data: {data}")

    def close(self) -> None:
        self._board.close()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
