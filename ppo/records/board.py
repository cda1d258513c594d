"""TensorBoard."""

import io
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter


class Board:
    """Writes one event per iteration; torch's SummaryWriter would write one per scalar."""

    def __init__(self, folder: Path) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=5)
        # Readers drop the steps after a restart marker only if the first start has one too.
        self._write(0, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
        self._write(step, summary=Summary(value=values))

    def add_image(self, tag: str, image: Image.Image, step: int) -> None:
        png = io.BytesIO()
        image.convert("RGB").save(png, "PNG")
        encoded = Summary.Image(
            height=image.height,
            width=image.width,
            colorspace=3,
            encoded_image_string=png.getvalue(),
        )
        self._write(step, summary=Summary(value=[Summary.Value(tag=tag, image=encoded)]))

    def add_hparams(self, config: Mapping[str, Any], run_name: str) -> None:
        self._write(0, summary=hparams_pb(dict(_flatten(config, "")), trial_id=run_name))

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, **content))


def _flatten(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            scalar = isinstance(value, bool | int | float | str)
            yield f"{prefix}{name}", value if scalar else json.dumps(value)
