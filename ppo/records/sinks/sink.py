"""The interface of a place that a run's metrics are written to."""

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


@dataclass(frozen=True)
class Moment:
    """When some metrics were measured."""

    step: int
    iteration: int | None  # None for what belongs to no iteration, such as the final test
    seconds: float


class Sink(Protocol):
    """Receives a run's metrics and pictures. It is built from a `LogStart`."""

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

    def sync(self) -> dict[str, Any]:
        """Make what was written durable, and return the entries that a resume will need."""
        return {}

    def close(self) -> None:
        """Let go of any open file or connection."""
        return
