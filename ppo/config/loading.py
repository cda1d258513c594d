"""Loading a Config from a file, a shipped name or a dict, with `extends` and overrides."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from ppo.config.keys import Config, EvalEnvConfig, Origin
from ppo.config.policy_keys import require_same_policy, require_same_settings
from ppo.config.reading.dotted_keys import HEADINGS, nested
from ppo.config.reading.edits import edited_keys
from ppo.config.reading.text_files import read_text
from ppo.config.reading.yaml_files import (
    MAX_DEPTH,
    canonical_name,
    dump_yaml,
    join_key,
    read_override,
    read_yaml,
)
from ppo.config.schedule_keys import SCHEDULE_SECTIONS, is_whole_schedule
from ppo.config.section import validate
from ppo.config.traits import IsFile, IsFileOrDataset, is_free_form, keys_with
from ppo.config.user_modules import with_module_folders
from ppo.errors import ConfigError, did_you_mean

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Overrides = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]

_MOST_FILES = 32
_DATASET_ID = re.compile(r"[\w/-]+-v[0-9]+")  # as Minari writes them


def load_config(source: ConfigSource = None, overrides: Overrides = ()) -> Config:
    """Read and validate a config.

    `source` is a path, the name of a shipped config, a dict or a Config. `overrides` is
    "key=value" as on the command line, or a dict, or a list of those. Any key may be dotted.
    """
    if isinstance(source, Config) and not overrides:
        return source
    layers = _Layers()
    if isinstance(source, Config):
        layers.origin.file, layers.origin.resuming = source.origin.file, source.origin.resuming
        layers.add(source.model_dump(exclude_unset=True), source.origin.places)
    elif isinstance(source, Mapping):
        layers.add_document(source, {}, Path())
    elif isinstance(source, str | os.PathLike):
        path = find_file(os.fspath(source), Path())
        layers.origin.file = str(path)
        layers.add_file(path)
    elif source is not None:
        raise ConfigError(f"a config is a path, a dict or a Config, not a {type(source).__name__}")
    layers.add_overrides(overrides)
    return layers.validate()


def load_run_config(
    saved: Mapping[str, Any],
    file: Path,
    overrides: Overrides,
    unmigrated: Mapping[str, Any] | None = None,
) -> Config:
    """Load the config that a run resumes with.

    That is `saved`, from its checkpoint, under the edits to its config.yaml and under `overrides`.
    `unmigrated` is what an older checkpoint held, and so what its config.yaml was written from.
    """
    layers = _Layers()
    layers.origin.resuming = True
    layers.add(saved, {})
    if file.is_file():
        if saved:
            layers.add_edits(file, unmigrated or saved)
        else:
            layers.add({"ppo": {"defaults": 1}}, {})  # later versions state it in the file
            layers.origin.file = str(file)
            layers.add_file(file)
    layers.add_overrides(overrides)
    return layers.validate()


def config_text(config: Config) -> str:
    """Write every key as YAML, for a run's config.yaml."""
    return dump_yaml(_without_run_dir(config.model_dump()))


def written_text(config: Config) -> str:
    """Write only the keys that were set, so that the others' defaults still follow the env.

    `ppo.defaults` is always written, so that a later version fills them in alike.
    """
    config = config.replace("ppo", defaults=config.ppo.defaults)
    data = config.model_dump(exclude_unset=True, exclude={"run": {"dir"}})
    return dump_yaml({section: keys for section, keys in data.items() if keys})


def override_saved_config(config: Config, overrides: Overrides) -> Config:
    """Apply overrides of env and eval keys to a trained policy's config.

    Keys that shaped the policy are refused. An `env` key describes the env to play, so it displaces
    the same key of the run's `eval.env`, unless that is overridden too.
    """
    changed = load_config(config, overrides)
    given = _Layers()
    given.add_overrides(overrides)
    for key in sorted(given.origin.places, key=lambda key: "." not in key):  # sections last
        if key.partition(".")[0] not in ("env", "eval", "python_path"):
            message = "only env and eval keys can change for a trained policy"
            raise ConfigError(message, key, given.origin.places[key])
    if changed.env.schedules != config.env.schedules and changed.env.schedules:
        message = "applies to training alone. Give the env that value in env.kwargs"
        raise ConfigError(message, "env.schedules", given.origin.places.get("env.schedules"))
    with changed.origin.locating():
        require_same_policy(changed, config)
        require_same_settings(changed, config)
    changed = changed.replace("eval", env=_not_displaced(changed.eval.env, given.origin.places))
    cap = changed.eval.max_episode_steps or config.eval.max_episode_steps
    return changed.replace("eval", max_episode_steps=cap)


def _not_displaced(settings: EvalEnvConfig, overridden: Container[str]) -> EvalEnvConfig:
    """Return `eval.env` without the keys that are overridden in `env` alone."""

    def stays(key: str) -> bool:
        return f"env.{key}" not in overridden or f"eval.env.{key}" in overridden

    kwargs = {name: value for name, value in settings.kwargs.items() if stays(f"kwargs.{name}")}
    cleared = {key: None for key in ("id", "wrappers") if not stays(key)}
    return settings.model_copy(update={"kwargs": kwargs, **cleared})


def shipped_folder() -> Path:
    """The folder of the shipped configs, in an installation or in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """The file of each shipped config, by name."""
    return {path.stem: path for path in sorted(shipped_folder().glob("*.yaml"))}


def find_file(name: str, folder: Path) -> Path:
    """Find a config file relative to `folder`, or else a shipped config of that name."""
    path = folder / os.path.expanduser(name)
    if os.path.exists(path) and not path.is_dir():  # Path.exists raises for an overlong name
        return path
    shipped = shipped_configs()
    if name.removesuffix(".yaml") in shipped:
        return shipped[name.removesuffix(".yaml")]
    if os.path.isfile(path / "config.yaml"):
        raise ConfigError(f"{path} is a folder. Did you mean {path / 'config.yaml'}?")
    neighbours = (
        [str(other) for other in path.parent.glob("*.y*ml")] if os.path.isdir(path.parent) else []
    )
    hint = did_you_mean(str(path), neighbours) or did_you_mean(path.stem, shipped)
    raise ConfigError(f"no config file {path}.{hint} Shipped configs: {', '.join(shipped)}")


class _Layers:
    """Config data laid over one another, later over earlier."""

    def __init__(self) -> None:
        self.data: dict[str, Any] = {}
        self.origin = Origin()
        self._files: list[Path] = []
        self._chosen_folders: list[Path] = []  # a python_path that was given as an override

    def add(self, data: Mapping[str, Any], places: Mapping[str, str]) -> None:
        self.data = _merge(self.data, data, "")
        self.origin.places.update(places)

    def add_file(self, path: Path) -> None:
        self._files.append(path.resolve())
        data, places = read_yaml(path)
        if data is not None and not isinstance(data, dict):
            message = "a config is a mapping of sections, such as env: and ppo:"
            raise ConfigError(message, place=f"{path}:1")
        if data and _is_of_first_revision(path, data):
            data["network"]["revision"] = 1
        if data and _predates_handover(path, data):
            data["handover"] = {"freeze_normalizer": False, "critic_warmup": 0, "min_std": 0}
        self.add_document(data or {}, places, path.parent)

    def add_edits(self, path: Path, written_from: Mapping[str, Any]) -> None:
        """Add those keys of a run's config.yaml that differ from the checkpoint's data here."""
        # An untouched file is not parsed: a config from Python may exceed what our YAML allows.
        if read_text(path) == dump_yaml(_without_run_dir(written_from)):
            return
        written = _Layers()
        written.add_file(path)
        # Validation adds the keys that are newer than the checkpoint, with their defaults.
        saved = _without_run_dir(validate(Config, self.data).model_dump())
        if edits := edited_keys(written.data, saved):
            self.origin.file = str(path)
            self._files += written._files
            self.add(edits, written.origin.places)

    def add_document(
        self, document: Mapping[str, Any], places: dict[str, str], folder: Path
    ) -> None:
        """Add `document` over the config that it extends. Its paths are relative to `folder`."""
        with Origin(places=places).locating():
            data = nested(document)
        if (base := data.pop("extends", None)) is not None:
            try:
                path = find_file(str(base), folder)
                if path.resolve() in self._files:
                    chain = " -> ".join(file.name for file in [*self._files, path])
                    raise ConfigError(f"the files extend each other in a circle: {chain}")
                if len(self._files) >= _MOST_FILES:
                    raise ConfigError(f"more than {_MOST_FILES} files extend one another")
            except ConfigError as error:
                raise ConfigError(error.message, "extends", places.get("extends")) from None
            self.add_file(path)
        if isinstance(entries := data.get("python_path"), list):
            data["python_path"] = [
                os.path.abspath(folder / entry) if isinstance(entry, str | Path) else entry
                for entry in entries
            ]
        datasets = keys_with(IsFileOrDataset)
        for key in keys_with(IsFile):
            data = _with_absolute_path(data, key.split("."), folder, may_be_id=key in datasets)
        self.add(data, places)

    def add_overrides(self, overrides: Overrides) -> None:
        several = isinstance(overrides, Iterable) and not isinstance(
            overrides, str | Mapping | Config
        )
        for override in overrides if several else [overrides]:
            if isinstance(override, str):
                data, places = _read_assignment(override)
            elif isinstance(override, Mapping):
                data = nested(override)
                places = dict.fromkeys(_all_keys_in(data), "overrides")
            else:
                raise ConfigError(
                    'an override is "key=value" or a dict, such as {"run.seed": 1}, not a '
                    f"{type(override).__name__}"
                )
            self.add_document(data, places, Path())
            if "python_path" in data and isinstance(folders := self.data["python_path"], list):
                self._chosen_folders = [Path(name) for name in folders if isinstance(name, str)]

    def validate(self) -> Config:
        with self.origin.locating():
            config = validate(Config, self.data)
        # Remember where the user's modules were found, so that the run opens from any folder.
        beside_files = [file.parent for file in self._files]
        config = with_module_folders(config, [*self._chosen_folders, *beside_files])
        config._origin = self.origin
        return config


def _is_of_first_revision(path: Path, data: Mapping[str, Any]) -> bool:
    """Whether a file is the config.yaml of a run from before `network.revision`.

    A run writes every key, so only such a run lacks the keys that came with that one.
    """
    network = data.get("network")
    if not isinstance(network, dict) or network.keys() & {"revision", "image_channels"}:
        return False
    return _belongs_to_a_run(path)


def _predates_handover(path: Path, data: Mapping[str, Any]) -> bool:
    """Whether a file is the config.yaml of a run with a parent, from before `handover`."""
    run = data.get("run")
    has_parent = isinstance(run, dict) and run.get("init_from") is not None
    return has_parent and "handover" not in data and _belongs_to_a_run(path)


def _belongs_to_a_run(path: Path) -> bool:
    return path.name == "config.yaml" and path.with_name("run.json").exists()


def _read_assignment(override: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Read "key=value", and return its data and the place of each of its keys."""
    dotted, equals, text = override.partition("=")
    if not equals or not all(dotted.strip().split(".")):
        message = f"expected key=value, such as run.seed=1, got {override!r}"
        raise ConfigError(message, place="command line")
    if dotted.count(".") > MAX_DEPTH:
        raise ConfigError(f"nested more than {MAX_DEPTH} levels deep", place="command line")
    key = canonical_name("", dotted.strip())
    value, places = read_override(key, text)
    sections = dict.fromkeys(accumulate(key.split("."), join_key), "command line")
    return {key: value}, places | sections


def _all_keys_in(data: Mapping[str, Any], parent: str = "") -> Iterator[str]:
    """Yield the dotted key of every value in `data`, with those of the mappings and list items."""
    for name, value in data.items():
        yield (key := join_key(parent, name))
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, Mapping):
            yield from _all_keys_in(value, key)


def _without_run_dir(data: Mapping[str, Any]) -> dict[str, Any]:
    """Clear run.dir, so that training on a run's config.yaml makes a new folder."""
    return {**data, "run": {**data.get("run", {}), "dir": None}}


def _with_absolute_path(data: Any, key: Sequence[str], folder: Path, may_be_id: bool) -> Any:
    if not key:
        if not isinstance(data, str | os.PathLike):
            return data
        path = os.path.abspath(folder / os.path.expanduser(data))
        is_id = may_be_id and _DATASET_ID.fullmatch(str(data)) and not os.path.exists(path)
        return data if is_id else path
    if not isinstance(data, Mapping) or key[0] not in data:
        return data
    return {**data, key[0]: _with_absolute_path(data[key[0]], key[1:], folder, may_be_id)}


def _merge(base: Any, new: Any, key: str) -> Any:
    """Lay `new` over `base`, which are both values of the dotted `key`."""
    if new is None and key in HEADINGS:
        new = {}  # a heading whose keys are all commented out
    if not isinstance(new, Mapping):
        return new
    if is_whole_schedule(key, new) or _turns_piecewise(key, base, new):
        base = None  # the keys of another decay type must not leak into it
    elif key.startswith(SCHEDULE_SECTIONS) and isinstance(base, int | float):
        base = {"initial_value": base}
    elif key.startswith("network.encoders.") and isinstance(base, str) and not is_free_form(key):
        base = {"id": base}
    merged = dict(base) if isinstance(base, Mapping) else {}
    for name, value in new.items():
        merged[name] = _merge(merged.get(name), value, join_key(key, name))
    return merged


def _turns_piecewise(key: str, base: Any, new: Mapping[str, Any]) -> bool:
    """Whether `new` gives points to a schedule of another type."""
    is_schedule = isinstance(base, int | float) or (
        isinstance(base, Mapping) and "initial_value" in base
    )
    return key.startswith(SCHEDULE_SECTIONS) and is_schedule and "points" in new
