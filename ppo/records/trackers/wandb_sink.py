"""The sink for Weights & Biases."""

import functools
import html
import inspect
import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.records.gif import Clip
from ppo.records.sinks.sink import LogStart, Moment, Picture, Sink

_STEP = "global_step"  # the x axis, by the name that W&B's own TensorBoard sync gives it


def prepare_wandb(kwargs: dict[str, Any]) -> functools.partial[Any]:
    """Check the arguments of `wandb.init`, and note a run that the user's script has begun."""
    import wandb

    inspect.signature(wandb.init).bind(**kwargs)
    return functools.partial(WandbSink, arguments=kwargs, users_run=wandb.run)


def wandb_expects_tensorboard() -> bool:
    """Whether the user's script has called `wandb.init(sync_tensorboard=True)`.

    That sync hooks into torch's writer, and so would never see ours.
    """
    import wandb

    # Without the library, this may be the folder of W&B's logs, which has no `run`.
    return getattr(wandb, "run", None) is not None and bool(wandb.patched["tensorboard"])


class WandbSink(Sink):
    """Logs to a W&B run of its own, or to `users_run`, which it leaves open."""

    def __init__(self, start: LogStart, arguments: dict[str, Any], users_run: Any) -> None:
        self._is_own = users_run is None
        self._run = _begin_run(start, arguments) if self._is_own else users_run
        config = start.config.model_dump(mode="json")
        if not self._is_own:  # its own keys stay, such as those that a W&B sweep has chosen
            config = {key: config[key] for key in config.keys() - self._run.config.keys()}
        self._run.config.update(config, allow_val_change=True)
        self._run.define_metric(_STEP)
        self._tags: set[str] = set()
        self._total_steps = start.config.ppo.total_steps
        self._row = self._run.step - 1  # W&B's own counter, which can only rise
        self._open_step: int | None = None  # the step of the row that is not yet committed
        self._has_failed = False

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        # The last row stays open for the final test.
        ends_row = moment.iteration is not None and moment.step < self._total_steps
        self._log(metrics, moment.step, commit=ends_row)

    def picture(self, tag: str, picture: Picture, step: int) -> None:
        import wandb

        if isinstance(picture, Clip):
            self._log({tag: wandb.Video(io.BytesIO(picture.gif()), format="gif")}, step)
        else:
            self._log({tag: wandb.Image(picture)}, step)

    def text(self, tag: str, text: str, step: int) -> None:
        import wandb

        page = f"<pre>{html.escape(text)}</pre>"
        self._log({tag: wandb.Html(page, data_is_not_path=True)}, step)

    def histogram(self, tag: str, values: NDArray[np.float64], step: int) -> None:
        import wandb

        self._log({tag: wandb.Histogram(values.tolist())}, step)

    def result(self, facts: Mapping[str, Any]) -> None:
        self._has_failed = facts["status"] in ("failed", "interrupted")
        names = ("status", "error", "final", "best", "pretrain")
        self._run.summary.update({name: facts[name] for name in names if facts.get(name)})

    def close(self) -> None:
        if self._is_own:
            self._run.finish(exit_code=int(self._has_failed))

    def _log(self, entries: Mapping[str, Any], step: int, commit: bool = False) -> None:
        for tag in entries.keys() - self._tags - {_STEP}:
            self._tags.add(tag)
            if "*" not in tag:  # which W&B would read as a pattern
                self._run.define_metric(tag, step_metric=_STEP)
        row = {**entries, _STEP: step}
        if not self._is_own:  # the counter is the user's
            self._run.log(row)
            return
        # W&B drops a row whose number it has passed, as it would the steps that a resume repeats.
        if step != self._open_step:
            self._row = max(step, self._row + 1)
        self._run.log(row, step=self._row, commit=commit)
        self._open_step = None if commit else step


def _begin_run(start: LogStart, arguments: dict[str, Any]) -> Any:
    """Begin or resume the remote run. W&B's environment variables win over our defaults."""
    import wandb

    by_variable: dict[str, dict[str, Any]] = {
        "WANDB_PROJECT": {"project": "ppo"},
        "WANDB_NAME": {"name": start.name},
        "WANDB_RUN_GROUP": {"group": start.group},
        "WANDB_RUN_ID": {"id": start.run_id},
        "WANDB_DIR": {"dir": start.folder},
    }
    chosen: dict[str, Any] = {"resume": "allow", "reinit": "create_new"}
    for variable, default in by_variable.items():
        if variable not in os.environ:
            chosen |= default
    # To copy the console, W&B would wrap the streams that the progress bar is drawn on.
    chosen |= arguments | {"settings": {"console": "off", **(arguments.get("settings") or {})}}
    return wandb.init(**chosen)
