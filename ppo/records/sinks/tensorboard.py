"""The sink that writes TensorBoard's event files."""

import io
import json
import os
import textwrap
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from ppo.config.section import dotted_items
from ppo.errors import printable
from ppo.records.atomic import writing
from ppo.records.gif import Clip
from ppo.records.sinks.event_files import EventFiles
from ppo.records.sinks.sink import LogStart, Moment, Picture, Sink
from ppo.records.sinks.tensorboard_layout import SCORES, layout_summary


class TensorBoardSink(Sink):
    """Writes one event per iteration; torch's SummaryWriter would write one per scalar.

    On a resume, the run's files are cut back to the sizes that `sync` gave.
    """

    def __init__(self, start: LogStart) -> None:
        folder, next_step = start.folder, start.next_step
        self._files = files = EventFiles(folder, start.saved)
        self._path = files.next_path
        self._second_names = dict(SCORES)
        with writing(self._path):
            self._file = self._path.open("wb")
        self._records = RecordWriter(self._file)
        self._write(0, file_version="brain.Event:2")
        self._write(0, session_log=SessionLog(msg=files.signature))
        # Cloning's curves count epochs, which a purge from the run's start would take for steps.
        follows_cloning = start.config.pretrain.data is not None and start.saved.get("steps") == 0
        if files.may_purge and not follows_cloning:
            # For a Python reader that has seen the steps just cut. One of them skips a first START.
            for _ in range(2):
                self._write(next_step, session_log=SessionLog(status=SessionLog.START))
        # The run's row in the HParams table, and the layout of the Custom Scalars page.
        settings = dict(_hparams(start.config.model_dump(exclude={"run": {"dir"}})))
        run_name = printable("/".join(folder.resolve().parts[-2:]))
        self._write(next_step, summary=hparams_pb(settings, run_name))
        self._write(next_step, summary=layout_summary())

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        # A second name gives way to a metric of the user's that has the same.
        names = {tag: name for tag, name in self._second_names.items() if name not in metrics}
        self._second_names = names
        both = {**metrics, **{name: metrics[tag] for tag, name in names.items() if tag in metrics}}
        values = [Summary.Value(tag=printable(t), simple_value=v) for t, v in both.items()]
        self._write(moment.step, summary=Summary(value=values))

    def picture(self, tag: str, picture: Picture, step: int) -> None:
        """Write an image. A clip goes in as a GIF, which the browser plays like any other."""
        mode = "RGB"
        if isinstance(picture, Clip):
            content, (width, height) = picture.gif(), picture.frames[0].size
        else:
            png, mode = io.BytesIO(), "RGBA" if picture.mode == "RGBA" else "RGB"
            picture.convert(mode).save(png, "PNG")
            content, (width, height) = png.getvalue(), picture.size
        image = Summary.Image(
            height=height, width=width, colorspace=len(mode), encoded_image_string=content
        )
        self._write(step, summary=Summary(value=[Summary.Value(tag=printable(tag), image=image)]))

    def histogram(self, tag: str, values: NDArray[np.float64], step: int) -> None:
        self._write(step, summary=histogram_pb(printable(tag), values))

    def text(self, tag: str, text: str, step: int) -> None:
        """Write a message. TensorBoard reads Markdown, in which an indented line stays as it is."""
        block = textwrap.indent(printable(text), "    ")
        self._write(step, summary=text_pb(printable(tag), block))

    def sync(self) -> dict[str, Any]:
        """Put the events on the disk, and return each file's size."""
        with writing(self._path):
            os.fsync(self._file.fileno())
        return self._files.state(self._file.tell())

    def close(self) -> None:
        with suppress(OSError):  # only a write that has been reported can be left over
            self._file.close()

    def _write(self, step: int, **content: Any) -> None:
        with writing(self._path):
            self._records.write(
                Event(wall_time=time.time(), step=step, **content).SerializeToString()
            )
            self._file.flush()


def _hparams(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in dotted_items(config):
        if value is not None:
            if not isinstance(value, bool | int | float):
                value = printable(value if isinstance(value, str) else json.dumps(value))
            yield printable(key), value
