"""Python objects named in a config as `module:Name`."""

import ast
import importlib
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ppo.config.keys import Config
from ppo.config.user_modules import import_root, prepare_import, with_folder_of
from ppo.errors import ConfigError, did_you_mean


def import_module(name: str, key: str, python_path: Sequence[str]) -> ModuleType:
    """Import the module that the config key `key` names, from `python_path` before all else."""
    if not all(part.isidentifier() for part in name.split(".")):
        message = f"{name!r} is not a module name. Write module:Name, with dots and without .py"
        raise ConfigError(message, key)
    prepare_import(name, key, python_path)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "gym":
            raise ConfigError(
                f"{name} imports the old gym library. To port it, write `import gymnasium as gym`",
                key,
            ) from None
        raise ConfigError(
            f"cannot import {name}: {error}. Install it, put it beside the config file, or add "
            "its folder to python_path",
            key,
        ) from None


def import_object(reference: str, key: str, python_path: Sequence[str]) -> Any:
    """Import the object that the config key `key` names as `module:Name`."""
    module, colon, names = reference.partition(":")
    if not colon:
        raise ConfigError(f"expected module:Name, got {reference!r}", key)
    if "<locals>" in names:
        name = names.rpartition(".")[2]
        raise ConfigError(
            f"{name} was defined inside a function ({reference}), so it cannot be imported. "
            f"{_how_to_move(name, key)}",
            key,
        )
    found: Any = import_module(module, key, python_path)
    for name in names.split("."):
        if not hasattr(found, name):
            if module == "__main__":
                raise ConfigError(
                    f"{reference} belongs to a notebook or a script, and this process has no "
                    f"{names}. In Python, define or import {names} first. "
                    f"{_how_to_move(names, key)}",
                    key,
                )
            public = [other for other in dir(found) if not other.startswith("_")]
            raise ConfigError(f"{module} has no {name}.{did_you_mean(name, public)}", key)
        found = getattr(found, name)
    return found


def reference_to(target: Any, config: Config) -> tuple[str, Config]:
    """Name a class or function as `module:Name`, and add its folder to the config's path."""
    module_name = getattr(target, "__module__", None) or "<unknown>"
    module = sys.modules.get(module_name)
    file = getattr(module, "__file__", None)
    if file is not None and Path(file).is_file() and "site-packages" not in Path(file).parts:
        path = Path(file).resolve()
        if module_name == "__main__" and _is_safe_to_import(path):
            spec = getattr(module, "__spec__", None)
            module_name = spec.name if spec else path.stem
        config = with_folder_of(module_name, str(import_root(module_name, path)), config)
    name = getattr(target, "__qualname__", "<unnamed>")
    if inspect.ismethod(target):
        name = f"<{name}>"  # the name would find the function without its instance
    return f"{module_name}:{name}", config


def is_importable(reference: str) -> bool:
    """Whether another process can find the object: no lambda, local class or notebook cell."""
    return not is_placeholder(reference) and not reference.startswith("__main__:")


def is_placeholder(reference: str) -> bool:
    """Whether a run has recorded this for an object that no name leads to, such as a lambda."""
    return "<" in reference


def _how_to_move(name: str, key: str) -> str:
    """Say how a command can be given a class that it cannot import under its saved name."""
    # A resume refuses any change to the network's keys.
    commands = "ppo evaluate or ppo export" if key.startswith("network.") else "a command"
    override = f"{key}=my_module:{name}"
    list_key, _, last = key.rpartition(".")
    if last.isdigit():  # an override replaces a whole list
        override = f"{list_key}=[my_module:{name}] (with the run's other items and kwargs, if any)"
    return f"For {commands}, put it in a file my_module.py and add {override}"


def _is_safe_to_import(script: Path) -> bool:
    """Whether a script has a `__main__` guard. Without one, importing it would train again."""
    if script.suffix != ".py" or not script.stem.isidentifier():
        return False
    return any(
        isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        for node in ast.parse(script.read_bytes()).body
    )
