"""A progress bar that is redrawn in place, for a terminal and for a notebook."""

import html
import sys
from typing import Any, Protocol, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ppo.errors import printable


class Bar(Protocol):
    """Shows a share of the run's steps, with a line of text beside it."""

    def draw(self, step: int, text: str) -> None:
        """Show the bar, or replace what it shows."""

    def close(self) -> None:
        """Leave the bar as it was last drawn."""


class TerminalBar:
    """A bar on a terminal's last line."""

    def __init__(self, total: int, output: TextIO) -> None:
        # Within a kernel, rich would ignore `output` and ask for ipywidgets.
        console = Console(file=output, force_jupyter=False)
        columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        # Redrawn by the caller: a background thread would draw while env.quiet hides output.
        self._progress = Progress(*columns, console=console, auto_refresh=False, expand=True)
        self._task = self._progress.add_task("", total=total)

    def draw(self, step: int, text: str) -> None:
        self._progress.update(self._task, completed=step, description=printable(text))
        self._progress.start()  # which does nothing after the first time
        self._progress.refresh()

    def close(self) -> None:
        self._progress.stop()


class NotebookBar:
    """A bar among a cell's outputs, which needs no widgets.

    Each cell that draws it gets one of its own, however many pieces of training the cell runs.
    """

    def __init__(self, total: int) -> None:
        self._total = total
        self._handle: Any = None  # IPython's DisplayHandle of the latest bar
        self._cell: int | None = None  # the execution count of the cell that shows it

    def draw(self, step: int, text: str) -> None:
        ipython, text = sys.modules["IPython"], printable(text)
        bar = f'<progress value="{step}" max="{self._total}" style="width: 16em"></progress>'
        label = f'<span style="font-family: monospace; white-space: pre-wrap">{html.escape(text)}'
        forms = {"text/plain": text, "text/html": f"{bar} {label}</span>"}
        cell = ipython.get_ipython().execution_count
        if cell == self._cell:
            self._handle.update(forms, raw=True)
        else:
            self._handle = ipython.display.display(forms, raw=True, display_id=True)
            self._cell = cell

    def close(self) -> None:
        return
