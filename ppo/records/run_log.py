"""The handle through which a hook writes to a run's logs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppo.errors import PPOError, warn
from ppo.records import loggable
from ppo.records.logbook import Logbook


class RunLog:
    """Logs numbers, pictures, figures, histograms and text at the run's current step.

    A hook finds it as `self.run_log`. Under torchrun every rank may call it, and rank 0 writes.
    `prefix` goes before each tag that does not join an iteration's metrics.
    """

    def __init__(self, current_step: Callable[[], int], prefix: str = "") -> None:
        self._current_step, self._prefix = current_step, prefix
        self._logbook: Logbook | None = None
        self._is_closed = False
        self._queued: list[Callable[[Logbook], None]] = []  # until there is a logbook
        self._row: dict[str, float] | None = None  # the scalars of the iteration in progress
        self._kinds: dict[str, str] = {}  # by tag
        self._warned_tags: set[str] = set()

    def scalar(self, tag: str, value: Any) -> None:
        """Log one number.

        During an iteration it joins that iteration's metrics, in TensorBoard and results.csv, and
        a tag's last value counts. At any other time it goes to TensorBoard alone.
        """
        number, step = self._accept("scalar", tag, loggable.number, value), self._current_step()
        if self._row is not None:
            self._row[tag] = number
        else:
            self._write(lambda logbook: logbook.write_scalars({self._prefix + tag: number}, step))

    def picture(self, tag: str, image: Any) -> None:
        """Log a Pillow image, or an array or a tensor of bytes or of floats from 0 to 1.

        It may be gray, RGB or RGBA. Its channels come last, or first where only that fits.
        """
        picture, step = self._accept("picture", tag, loggable.picture, image), self._current_step()
        self._write(lambda logbook: logbook.show(self._prefix + tag, lambda: picture, step))

    def figure(self, tag: str, figure: Any) -> None:
        """Log a matplotlib figure as a picture, and close it, so that figures do not pile up."""
        self.picture(tag, self._convert("figure", tag, loggable.draw_and_close, figure))

    def histogram(self, tag: str, values: Any) -> None:
        """Log how the numbers of an array, a tensor or a list are distributed.

        NaN and infinity are left out, with one warning for each tag. If no number is left, or there
        was none, nothing is written.
        """
        numbers = self._accept("histogram", tag, loggable.numbers, values)
        finite, step = numbers[np.isfinite(numbers)].astype(np.float64), self._current_step()
        if finite.size < numbers.size and tag not in self._warned_tags:
            self._warned_tags.add(tag)
            warn(
                f"The histogram {tag!r} leaves out {numbers.size - finite.size:,} of its "
                f"{numbers.size:,} values at step {step:,}, which are NaN or infinite."
            )
        if finite.size:
            self._write(lambda logbook: logbook.write_histogram(self._prefix + tag, finite, step))

    def text(self, tag: str, text: str) -> None:
        """Log a text. It is shown as written, and is not read as Markdown or HTML."""
        text, step = self._accept("text", tag, loggable.text, text), self._current_step()
        self._write(lambda logbook: logbook.write_text(self._prefix + tag, text, step))

    # The run itself calls the rest.

    def open(self, logbook: Logbook) -> None:
        """Write to `logbook` from now on, beginning with whatever has been logged so far."""
        self._logbook, self._is_closed = logbook, False
        queued, self._queued = self._queued, []
        for write in queued:
            write(logbook)

    def begin_row(self) -> None:
        """Start to gather the scalars of an iteration."""
        self._row = {}

    def take_row(self) -> dict[str, float]:
        """Return the scalars since `begin_row`, for the caller to log, and stop gathering."""
        row, self._row = self._row or {}, None
        return row

    def close(self) -> None:
        """Refuse all further logging. Closing the logbook is left to its owner."""
        self._logbook, self._is_closed, self._queued = None, True, []

    def _accept(self, kind: str, tag: str, convert: Callable[[Any], Any], given: Any) -> Any:
        """Convert what was given, and reserve its tag for this kind of entry."""
        converted = self._convert(kind, tag, convert, given)
        if (first := self._kinds.setdefault(tag, kind)) != kind:
            raise PPOError(
                f"run_log.{kind}({tag!r}): this tag holds a {first} already, and TensorBoard shows "
                "one kind for each tag. Choose another."
            )
        return converted

    def _convert(self, method: str, tag: str, convert: Callable[[Any], Any], given: Any) -> Any:
        """Return `convert(given)`, or raise a PPOError that names the call."""
        call = f"run_log.{method}({tag!r:.80})"
        if self._is_closed:
            raise PPOError(
                f"{call}: the run has ended, and its logs are closed. The last place to log is "
                "on_train_end."
            )
        if not isinstance(tag, str) or not tag.strip():
            raise PPOError(f"{call}: the tag comes first, and is a name such as 'probe/error'.")
        try:
            return convert(given)
        except ValueError as error:
            raise PPOError(f"{call}: {error}") from None

    def _write(self, write: Callable[[Logbook], None]) -> None:
        if self._logbook is None:
            self._queued.append(write)
        else:
            write(self._logbook)
