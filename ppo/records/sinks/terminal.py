"""What a run prints: a live bar on a terminal or in a notebook, plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta

from ppo.records.sinks.bars import Bar, NotebookBar, TerminalBar
from ppo.system.streams import notebook_output, say, tolerant

_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LINES = 10.0


class ProgressDisplay:
    """Prints a run's header and progress. It prints nothing unless `enabled`.

    `start` and `stop` enclose each piece of training.
    """

    def __init__(self, total_steps: int, enabled: bool) -> None:
        self._total = total_steps
        self._enabled = enabled
        self._started = self._shown = self._updated = time.monotonic()
        self._first_step = self._step = 0
        self._returns: dict[str, float] = {}
        self._bar: Bar | None = None  # while training, if the output can show one
        self._notebook = notebook_output()
        self._notebook_bar = NotebookBar(total_steps)

    def start(self, header: Mapping[str, str], step: int) -> None:
        """Print the header, if there is one, and measure the speed from `step` and from now."""
        self._first_step = self._step = step
        self._started = self._updated = time.monotonic()
        self.show_header(header)
        if not self._enabled or not self._total:
            return
        if notebook_output() is not None:
            self._bar = self._notebook_bar
        elif (output := tolerant(sys.stdout)).isatty():
            self._bar = TerminalBar(self._total, output)
        if self._bar is not None:
            self._bar.draw(self._shown_step, "starting" if header else self._status())

    def show_header(self, header: Mapping[str, str]) -> None:
        """Print lines of text, each after its label."""
        if header:
            width = max(map(len, header))
            self.say("".join(f"{name:<{width}}  {text}\n" for name, text in header.items()))

    def update(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take the results of an iteration, and show them unless others have just been shown."""
        for label, tag in (
            ("return", "train/return"),
            ("eval", "eval/return"),
            ("eval wins", "eval/win_rate"),
        ):
            if tag in metrics:
                self._returns[label] = metrics[tag]
        if "return" in self._returns:
            self._returns.pop("reward/step", None)
        elif "train/reward_per_step" in metrics:  # all that there is until an episode ends
            self._returns["reward/step"] = metrics["train/reward_per_step"]
        self._step, self._updated = step, time.monotonic()
        pause = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_REDRAWS
        if self._updated - self._shown < pause and "eval/return" not in metrics:
            return
        self._shown = self._updated
        if self._bar is None:
            self.say(self._status())
        else:
            self._bar.draw(self._shown_step, self._status())

    def show_wait(self, text: str) -> None:
        """Say what the run is busy with between two updates."""
        if self._bar is not None:
            self._bar.draw(self._shown_step, text)
        elif self._enabled:
            say(text, self._notebook)  # which env.quiet does not hide, unlike sys.stdout

    def stop(self) -> None:
        """Leave the bar standing at the latest step."""
        if (bar := self._bar) is not None:
            self._bar = None
            bar.draw(self._shown_step, self._status())
            bar.close()

    def say(self, text: str) -> None:
        if self._enabled:
            say(text)

    @property
    def _shown_step(self) -> int:
        """The step, but at most the total, which a run's last rollout may overshoot."""
        return min(self._step, self._total)

    def _status(self) -> str:
        parts = [f"{self._shown_step:,}/{self._total:,}"]
        parts += [f"{label} {value:.5g}" for label, value in sorted(self._returns.items())[::-1]]
        done, seconds = self._step - self._first_step, self._updated - self._started
        if done and seconds:
            left = timedelta(seconds=round((self._total - self._shown_step) * seconds / done))
            parts += [f"{done / seconds:,.0f} steps/s", f"{left} left"]
        return "  ".join(parts)
