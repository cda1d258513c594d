"""All that a run writes to its folder, with the logs kept in step with the checkpoints."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.config.keys import Config
from ppo.errors import NonFiniteError
from ppo.records.atomic import writing
from ppo.records.checkpoints import (
    DamagedCheckpointError,
    checkpoint_path,
    read_checkpoint,
    write_checkpoint,
    write_tensors,
)
from ppo.records.run_folder import RunFolder, read_facts, write_json
from ppo.records.sinks.results_csv import ResultsSink
from ppo.records.sinks.sink import LogStart, Moment, Picture, Sink
from ppo.records.sinks.tensorboard import TensorBoardSink
from ppo.records.trackers.background import BackgroundSink
from ppo.records.trackers.choosing import Tracker

# Every run writes to each of these.
SINKS: list[Callable[[LogStart], Sink]] = [ResultsSink, TensorBoardSink]
_LASTING_FACTS = ("run_id", "started", "resumes", "pretrain")  # a resume keeps them in run.json


class Logbook:
    """Writes a run's metrics, checkpoints and run.json. Without a folder it only keeps count.

    Ranks other than 0 have no folder. `saved` is the `training` of the checkpoint that the run goes
    on from; whatever was logged after it is dropped.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        config: Config,
        saved: Mapping[str, Any] | None,
        trackers: Sequence[Tracker] = (),
    ) -> None:
        self._folder, self._config = folder, config
        self.facts: dict[str, Any] = {"started": _now()}  # for run.json
        self.iterations: int = saved["logged_iterations"] if saved else 0  # counting iteration 0
        self._began: float = time.monotonic() - (saved["seconds"] if saved else 0.0)
        self._paused_at: float | None = None
        self._sinks: list[Sink] = []
        if folder is None:
            return
        before = read_facts(folder.path)
        self.facts |= {key: before[key] for key in _LASTING_FACTS if key in before}
        run_id = self.facts.setdefault("run_id", (saved or {}).get("run_id") or uuid.uuid4().hex)
        with writing(folder.path / "checkpoints"):
            (folder.path / "checkpoints").mkdir(exist_ok=True)
        next_step = saved["steps"] + 1 if saved and self.iterations else 0
        start = LogStart(folder.path, config, self.iterations, next_step, saved or {}, run_id)
        self._sinks = [open_sink(start) for open_sink in SINKS]
        for number, tracker in enumerate(trackers):
            key = f"logger {number} {tracker.name}"
            self._sinks.append(BackgroundSink(tracker.name, tracker.open, start, key))

    @property
    def seconds(self) -> float:
        """The time spent training, before and after any resume or pause."""
        now = time.monotonic() if self._paused_at is None else self._paused_at
        return round(now - self._began, 3)

    def pause(self) -> None:
        """Stop counting `seconds`. Writing goes on as usual."""
        if self._paused_at is None:
            self._paused_at = time.monotonic()

    def unpause(self) -> None:
        """Count `seconds` on from where `pause` left them."""
        if self._paused_at is not None:
            self._began += time.monotonic() - self._paused_at
            self._paused_at = None

    def log(self, metrics: dict[str, float], step: int, iteration: int) -> None:
        """Write the metrics of one iteration."""
        for sink in self._sinks:
            sink.scalars(metrics, Moment(step, iteration, self.seconds))
        self.iterations = iteration + 1

    def write_scalars(self, metrics: dict[str, float], step: int) -> None:
        """Write numbers that belong to no iteration, and so to no row of results.csv."""
        for sink in self._sinks:
            sink.scalars(metrics, Moment(step, None, self.seconds))

    def show(self, tag: str, draw: Callable[[], Picture], step: int) -> None:
        """Write a picture. It is drawn only if there is somewhere to write it."""
        if self._sinks:
            picture = draw()
            for sink in self._sinks:
                sink.picture(tag, picture, step)

    def write_text(self, tag: str, text: str, step: int) -> None:
        """Write a message."""
        for sink in self._sinks:
            sink.text(tag, text, step)

    def write_histogram(self, tag: str, values: NDArray[np.float64], step: int) -> None:
        """Write the distribution of one or more finite numbers."""
        for sink in self._sinks:
            sink.histogram(tag, values, step)

    def note_resume(self, step: int, inexact: list[str]) -> None:
        entry = {"time": _now(), "step": step, "exact": not inexact, "reasons": inexact}
        self.facts.setdefault("resumes", []).append(entry)

    def take_over(self, fell_back: bool) -> dict[str, float] | None:
        """Write a resumed run's new config, and return the score of its `best` checkpoint."""
        if self._folder is None:
            return None
        path = self._folder.path
        self._folder.write_config(self._config)
        if fell_back and (last := checkpoint_path(path, "last")).exists():
            with writing(last):  # or the next save would put it in the place of the good one
                last.replace(checkpoint_path(path, "damaged"))
        # `best` may be younger than `last`, and must not give way to a worse policy.
        best: dict[str, float] | None = None
        with suppress(DamagedCheckpointError):
            best = read_checkpoint(checkpoint_path(path, "best"))["training"]["best"]
        return best

    def save(self, name: str, data: dict[str, Any]) -> None:
        """Write the checkpoint `last` or `best`."""
        if self._folder is None:
            return
        if name == "last":  # it says how far the logs go, so they must reach the disk before it
            for sink in self._sinks:
                data["training"] |= sink.sync()
            data["training"] |= {"logged_iterations": self.iterations, "seconds": self.seconds}
            data["training"]["run_id"] = self.facts["run_id"]
        write_checkpoint(self._folder.path, name, data)

    def report(self, status: str, facts: dict[str, Any]) -> None:
        """Write run.json. Unless the run goes on running, the sinks get its content too."""
        if self._folder is None:
            return
        facts = {"status": status, "updated": _now(), "seconds": self.seconds} | self.facts | facts
        write_json(self._folder.path / "run.json", facts)
        if status != "running":
            for sink in self._sinks:
                sink.result(facts)

    def report_nan(self, error: NonFiniteError, progress: dict[str, int]) -> None:
        """Write the NaN report with its data, and add their paths to the error."""
        if self._folder is None:
            return
        report, data = self._folder.path / "nan_report.json", self._folder.path / "nan_minibatch.pt"
        write_json(report, error.report | progress)
        write_tensors(data, error.tensors)
        error.add_note(f"  detail:       {report}\n  the bad data: {data}")

    def close(self) -> None:
        with ExitStack() as closing:  # all of them, even if the wait for a tracker is interrupted
            for sink in reversed(self._sinks):
                closing.callback(sink.close)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
