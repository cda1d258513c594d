"""From a file, a shipped name or a dict, through `extends` and overrides, to a Config."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ppo.config.keys import Config, Origin
from ppo.config.policy_keys import require_same_policy
from ppo.config.references import folders_holding
from ppo.config.section import validate
from ppo.config.text_files import read_text
from ppo.config.yaml_files import (
    MAX_DEPTH,
    canonical_name,
    dump_yaml,
    join_key,
    read_override,
    read_yaml,
)
from ppo.errors import ConfigError, did_you_mean

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None

_MOST_FILES = 32
# Keys that name a file, which is looked for beside the config that names it.
_FILE_KEYS = (("env", "tasks", "embeddings"), ("env", "tasks", "labels"), ("network", "vocabulary"))


def load_config(source: ConfigSource = None, overrides: Sequence[str] = ()) -> Config:
    """Read and validate a config.

    `source` is a path, the name of a shipped config, a dict or a Config. Each override is
    "key=value", as on the command line.
    """
    if isinstance(source, Config) and not overrides:
        return source
    layers = _Layers()
    if isinstance(source, Config):
        layers.origin.file, layers.origin.resuming = source.origin.file, source.origin.resuming
        layers.add(source.model_dump(exclude_unset=True), source.origin.places)
    elif isinstance(source, Mapping):
        layers.add_document(dict(source), {}, Path())
    elif isinstance(source, str | os.PathLike):
        path = find_file(os.fspath(source), Path())
        layers.origin.file = str(path)
        layers.add_file(path)
    elif source is not None:
        raise ConfigError(f"a config is a path, a dict or a Config, not a {type(source).__name__}")
    for override in overrides:
        layers.add_override(override)
    return layers.validate()


def load_run_config(saved: Mapping[str, Any], file: Path, overrides: Sequence[str]) -> Config:
    """The config that a run goes on with: its checkpoint's, under its file's and the overrides."""
    layers = _Layers()
    layers.origin.resuming = True
    layers.add(saved, {})
    # An unedited file is left out, since YAML would turn the tuples of a Python config into lists.
    if file.is_file() and (not saved or read_text(file) != config_text(load_config(saved))):
        layers.origin.file = str(file)
        layers.add_file(file)
    for override in overrides:
        layers.add_override(override)
    return layers.validate()


def config_text(config: Config) -> str:
    """A run's config.yaml. Without run.dir, so that training on it makes a new folder."""
    return dump_yaml(config.replace("run", dir=None).model_dump())


def written_text(config: Config) -> str:
    """Only the keys that were written, so that the others' defaults still follow the env."""
    data = config.model_dump(exclude_unset=True, exclude={"run": {"dir"}})
    return dump_yaml({section: keys for section, keys in data.items() if keys})


def override_saved_config(config: Config, overrides: Sequence[str]) -> Config:
    """A trained policy's config with other env or eval keys. What shaped the policy is fixed."""
    changed = load_config(config, overrides)
    for override in overrides:
        key = override.partition("=")[0].strip()
        if key.partition(".")[0].lower() not in ("env", "eval", "python_path"):
            message = "only env and eval keys can change for a trained policy"
            raise ConfigError(message, key, "command line")
    with changed.origin.locating():
        require_same_policy(changed, config)
    cap = changed.eval.max_episode_steps or config.eval.max_episode_steps
    return changed.replace("eval", max_episode_steps=cap)


def shipped_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.yaml"))}


def find_file(name: str, folder: Path) -> Path:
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

    def add(self, data: Mapping[str, Any], places: Mapping[str, str]) -> None:
        self.data = _merge(self.data, data, "")
        self.origin.places.update(places)

    def add_file(self, path: Path) -> None:
        self._files.append(path.resolve())
        data, places = read_yaml(path)
        if data is not None and not isinstance(data, dict):
            message = "a config is a mapping of sections, such as env: and ppo:"
            raise ConfigError(message, place=f"{path}:1")
        self.add_document(data or {}, places, path.parent)

    def add_document(self, data: dict[str, Any], places: dict[str, str], folder: Path) -> None:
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
                os.path.abspath(folder / entry) if isinstance(entry, str) else entry
                for entry in entries
            ]
        for key in _FILE_KEYS:
            data = _with_absolute_path(data, key, folder)
        self.add(data, places)

    def add_override(self, override: str) -> None:
        dotted, equals, text = override.partition("=")
        if not equals or not all(dotted.strip().split(".")):
            message = f"expected key=value, such as run.seed=1, got {override!r}"
            raise ConfigError(message, place="command line")
        if dotted.count(".") > MAX_DEPTH:
            raise ConfigError(f"nested more than {MAX_DEPTH} levels deep", place="command line")
        key = ""
        for name in dotted.strip().split("."):
            key = join_key(key, canonical_name(key, name))
            self.origin.places.setdefault(key, "command line")
        data, places = read_override(key, text)
        for name in reversed(key.split(".")):
            data = {name: data}
        self.add_document(data, places, Path())

    def validate(self) -> Config:
        with self.origin.locating():
            config = validate(Config, self.data)
        # Remember where the user's modules were found, so that the run opens from any folder.
        references = [
            config.agent,
            config.env.id,
            config.eval.env.id,
            *(each.id for each in config.env.wrappers),
        ]
        found = folders_holding(references, [*(file.parent for file in self._files), Path()])
        python_path = list(dict.fromkeys([*config.python_path, *found]))
        config = config.model_copy(update={"python_path": python_path})
        config._origin = self.origin
        return config


def _with_absolute_path(data: Any, key: tuple[str, ...], folder: Path) -> Any:
    if not key:
        is_path = isinstance(data, str | os.PathLike)
        return os.path.abspath(folder / os.path.expanduser(data)) if is_path else data
    if not isinstance(data, Mapping) or key[0] not in data:
        return data
    return {**data, key[0]: _with_absolute_path(data[key[0]], key[1:], folder)}


def _merge(base: Any, new: Any, key: str) -> Any:
    if new is None and key in (
        "env",
        "network",
        "ppo",
        "eval",
        "run",
        "options",
        "env.tasks",
        "eval.env",
    ):
        new = {}  # a heading whose keys are all commented out
    if not isinstance(new, Mapping):
        return new
    if key.startswith(("ppo.", "options.")):
        if "decay_type" in new and "initial_value" in new:
            base = None  # a whole schedule: the keys of another decay type must not leak into it
        elif isinstance(base, int | float):
            base = {"initial_value": base}
    merged = dict(base) if isinstance(base, Mapping) else {}
    for name, value in new.items():
        merged[name] = _merge(merged.get(name), value, join_key(key, name))
    return merged
