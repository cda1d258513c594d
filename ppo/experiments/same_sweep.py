"""Checking that a sweep goes on with the question that it began with, so that scores compare."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.config.section import dotted_items
from ppo.config.traits import IsFile, MachineSpecific, keys_with, value_at
from ppo.errors import ConfigError
from ppo.experiments.sweep_file import Range, Sweep

_FILE_KEYS = [*keys_with(IsFile), "run.init_from"]
_RANKED = [TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING]


def require_same_sweep(study: optuna.Study, sweep: Sweep) -> None:
    """Refuse another space, config or content of its files. The files may have moved."""
    space = {
        key: dimension.model_dump() if isinstance(dimension, Range) else dimension
        for key, dimension in sweep.space.items()
    }
    data = sweep.base.model_dump(mode="json", exclude_defaults=True)
    config = dict(dotted_items(data, without=[*keys_with(MachineSpecific), "ppo.defaults"]))
    inputs = _inputs(sweep.base) | _files_in_space(sweep)
    current = json.loads(json.dumps({"space": space, "config": config, "inputs": inputs}))
    stored = current | study.user_attrs
    if not study.get_trials(deepcopy=False, states=_RANKED):
        stored["inputs"] = inputs  # a file that made every trial fail may be mended
    elif "inputs" not in study.user_attrs:
        stored["inputs"] = _inputs_of_a_trial(sweep, inputs)
    known_by_content = inputs.keys() & study.user_attrs.get("inputs", {}).keys()
    _compare(sweep, "another space", stored["space"], space)
    _compare(sweep, "another config", stored["config"], current["config"], known_by_content)
    _compare(sweep, "another config, or other content in its files", stored["inputs"], inputs)
    for name, value in current.items():
        study.set_user_attr(name, value)


def keep_defaults(study: optuna.Study, sweep: Sweep) -> None:
    """Give the sweep the `ppo.defaults` that its trials were ranked with, or refuse others."""
    defaults = sweep.base.ppo.defaults
    if study.get_trials(deepcopy=False, states=_RANKED):
        begun_with = study.user_attrs.get("defaults", 1)  # older studies store none
        if "defaults" in sweep.base.ppo.model_fields_set:
            _compare(
                sweep, "another config", {"ppo.defaults": begun_with}, {"ppo.defaults": defaults}
            )
        defaults = begun_with
    study.set_user_attr("defaults", defaults)
    sweep.base = sweep.config_with({"ppo.defaults": defaults})


def _compare(
    sweep: Sweep,
    what: str,
    stored: Mapping[str, Any],
    current: Mapping[str, Any],
    without: set[str] | None = None,
) -> None:
    # By dotted keys, since a study may hold its config in sections.
    old, new = (dict(dotted_items(each, without=without or ())) for each in (stored, current))
    if differing := [key for key in old | new if old.get(key, ...) != new.get(key, ...)]:
        raise ConfigError(
            f"the sweep {sweep.name!r} was begun with {what} ({', '.join(differing)}). Change it "
            "back, or give this sweep a name of its own"
        )


def _inputs(config: Config) -> dict[str, Any]:
    """The settings of `env.tasks`, and a digest of each file that the config names."""
    tasks = config.env.tasks.model_dump(mode="json", exclude_defaults=True)
    settings = dict(dotted_items(tasks, "env.tasks.", without=_FILE_KEYS))
    return settings | _digests(config, _FILE_KEYS)


def _files_in_space(sweep: Sweep) -> dict[str, str]:
    """A digest of each file that is one of the space's choices."""
    found: dict[str, str] = {}
    for name, choices in sweep.space.items():
        keys = [key for key in _FILE_KEYS if f"{key}.".startswith(f"{name.lower()}.")]
        if keys and isinstance(choices, list):
            for number, choice in enumerate(choices):
                digests = _digests(sweep.config_with({name: choice}), keys)
                found |= {f"space.{key}.{number}": digest for key, digest in digests.items()}
    return found


def _digests(config: Config, keys: list[str]) -> dict[str, str]:
    """The SHA-256 of each key's file. One that cannot be read is left for the trials to report."""
    found = {}
    for key in keys:
        if isinstance(name := value_at(config, key), str):
            path = Path(name).expanduser()
            if path.is_dir():  # a run
                path = path / "checkpoints" / "last.pt"
            with suppress(OSError), path.open("rb") as file:
                found[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _inputs_of_a_trial(sweep: Sweep, current: dict[str, Any]) -> dict[str, Any]:
    """Work out the inputs of an older study, which stores none, from one of its trials' configs.

    What that cannot tell is taken from `current`: a key that is searched, a file that has moved.
    """
    for path in sorted(sweep.folder.glob("trial-*/config.yaml")):
        with suppress(ConfigError):
            config = load_config(path)
            found = _inputs(config)
            searched = ("space.", *(f"{name.lower()}." for name in sweep.space))
            unknown = {key for key in found | current if f"{key}.".startswith(searched)}
            unknown |= {key for key in _FILE_KEYS if value_at(config, key) and key not in found}
            known = {key: value for key, value in found.items() if key not in unknown}
            return known | {key: value for key, value in current.items() if key in unknown}
    return current
