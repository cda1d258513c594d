"""The interface of a place that a run's metrics are written to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ppo.config.keys import Config
from ppo.records.gif import Clip

Picture = Image.Image | Clip


@dataclass(frozen=True)
class LogStart:
    """Where a run's logs begin. On a resume, a sink drops what it wrote after this point."""

    folder: Path
    config: Config
    iterations: int  # how many have been logged, counting iteration 0
    next_step: int  # the first step that has not been logged
    saved: Mapping[str, Any]  # a checkpoint's `training`, with what `sync` returned; or empty
    run_id: str  # random, and the same after every resume

    @property
    def group(self) -> str | None:
        """The name of the folder of seeds or the sweep that the run belongs to, if any."""
        folder = self.folder.resolve()
        return folder.parent.name if re.fullmatch(r"(seed|trial)-[0-9]+", folder.name) else None

    @property
    def name(self) -> str:
        """The name of the run's folder, after that of its group."""
        return "/".join(filter(None, [self.group, self.folder.resolve().name]))


@dataclass(frozen=True)
class Moment:
    """When some metrics were measured."""

    step: int
    iteration: int | None  # None for what belongs to no iteration, such as the final test
    seconds: float


class Sink(Protocol):
    """Receives a run's metrics and pictures. It is built from a `LogStart`."""

    def __init__(self, start: LogStart) -> None:
        """Open whatever is written to."""

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        """Write the metrics of one iteration, or some that belong to none."""

    def picture(self, tag: str, picture: Picture, step: int) -> None:
        """Write an image or a video, if this sink can hold one."""
        return

    def text(self, tag: str, text: str, step: int) -> None:
        """Write a message, if this sink can hold one."""
        return

    def histogram(self, tag: str, values: NDArray[np.float64], step: int) -> None:
        """Write the distribution of one or more finite numbers, if this sink can hold one."""
        return

    def result(self, facts: Mapping[str, Any]) -> None:
        """Take the content of run.json as a call of `train` ends, in whatever way."""
        return

    def sync(self) -> dict[str, Any]:
        """Make what was written durable, and return the entries that a resume will need."""
        return {}

    def close(self) -> None:
        """Let go of any open file or connection."""
        return
