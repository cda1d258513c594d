"""The sink for MLflow."""

import functools
import json
import os
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ppo.config.loading import config_text
from ppo.config.section import dotted_items
from ppo.records.gif import Clip
from ppo.records.sinks.sink import LogStart, Moment, Picture, Sink

_RUN_TAG = "ppo.run_id"
_STATUSES = {"failed": "FAILED", "interrupted": "KILLED"}
_SECONDS_BETWEEN_BATCHES = 2.0
_LONGEST_NAME, _LONGEST_VALUE = 240, 5000  # within MLflow's limits


def prepare_mlflow(kwargs: dict[str, Any]) -> functools.partial[Any]:
    """Note where MLflow logs to, and a run that the user's script has begun in this thread."""
    import mlflow

    active = mlflow.active_run()
    found: dict[str, Any] = {"tracking_uri": mlflow.get_tracking_uri()}
    found["run_id"] = None if active is None else active.info.run_id
    return functools.partial(MlflowSink, **found | kwargs)


class MlflowSink(Sink):
    """Logs to an MLflow run of its own, or to the user's `run_id`, which it leaves open."""

    def __init__(
        self,
        start: LogStart,
        tracking_uri: str,
        run_id: str | None,
        experiment: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        import mlflow

        self._client = client = mlflow.MlflowClient(tracking_uri)
        self._is_own = run_id is None
        self._id = run_id or self._find_or_create(start, experiment, run_name or start.name)
        self._metrics: list[Any] = []  # that are not yet sent
        self._sent_at = -_SECONDS_BETWEEN_BATCHES
        self._status = "KILLED"
        self._log_config(start, {**({"group": start.group} if start.group else {}), **(tags or {})})
        client.log_text(self._id, config_text(start.config), "config.yaml")

    def scalars(self, metrics: Mapping[str, float], moment: Moment) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._metrics += [Metric(_name(t), float(x), now, moment.step) for t, x in metrics.items()]
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_BATCHES:
            self._send_metrics()

    def picture(self, tag: str, picture: Picture, step: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(picture, Clip):
                (path := Path(folder, f"{step:012}.gif")).write_bytes(picture.gif())
            else:
                picture.save(path := Path(folder, f"{step:012}.png"))
            self._client.log_artifact(self._id, str(path), _name(tag))

    def text(self, tag: str, text: str, step: int) -> None:
        self._client.log_text(self._id, text, f"{_name(tag)}/{step:012}.txt")

    def result(self, facts: Mapping[str, Any]) -> None:
        self._status = _STATUSES.get(facts["status"], "FINISHED")
        self._send_metrics()
        self._client.log_text(self._id, json.dumps(facts, indent=2), "run.json")

    def sync(self) -> dict[str, Any]:
        self._send_metrics()  # a resume would not log them again
        return {}

    def close(self) -> None:
        self._send_metrics()
        if self._is_own:
            self._client.set_terminated(self._id, self._status)

    def _send_metrics(self) -> None:
        batch, self._metrics = self._metrics, []
        if batch:
            self._client.log_batch(self._id, batch)
        self._sent_at = time.monotonic()

    def _find_or_create(self, start: LogStart, experiment: str | None, name: str) -> str:
        """Return the id of the remote run, which a resume finds again by a tag."""
        client, experiment_id = self._client, self._experiment_id(experiment)
        if found := client.search_runs([experiment_id], f"tags.`{_RUN_TAG}` = '{start.run_id}'"):
            client.update_run(found[0].info.run_id, status="RUNNING")
            return str(found[0].info.run_id)
        run = client.create_run(experiment_id, tags={_RUN_TAG: start.run_id}, run_name=name)
        return str(run.info.run_id)

    def _experiment_id(self, name: str | None) -> str:
        from mlflow.exceptions import MlflowException

        name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return chosen
        if (found := self._client.get_experiment_by_name(name := name or "ppo")) is None:
            with suppress(MlflowException):  # another seed may have been quicker
                return str(self._client.create_experiment(name))
            found = self._client.get_experiment_by_name(name)
        if found is None:
            raise MlflowException(f"the experiment {name!r} cannot be created")
        return str(found.experiment_id)

    def _log_config(self, start: LogStart, tags: dict[str, Any]) -> None:
        """Log the config as parameters. Those cannot change, so a resume's changes become tags."""
        from mlflow.entities import Param, RunTag

        config = dotted_items(start.config.model_dump(mode="json"))
        values = {_name(key): str(value)[:_LONGEST_VALUE] for key, value in config}
        before = self._client.get_run(self._id).data.params
        tags |= {f"now.{key}": x for key, x in values.items() if before.get(key, x) != x}
        self._client.log_batch(
            self._id,
            params=[Param(key, value) for key, value in values.items() if key not in before],
            tags=[RunTag(key, str(value)) for key, value in tags.items()],
        )


def _name(tag: str) -> str:
    """Return a tag as MLflow takes it: with few kinds of character, and safe as a path."""
    folders = re.sub(r"[^\w./ -]", "_", tag)[:_LONGEST_NAME].split("/")
    return "/".join(folder.lstrip(".") or "_" for folder in folders)
