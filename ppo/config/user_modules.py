"""Choosing the folders that a config's own modules come from, and importing from them.

The choice is saved as the order of `python_path`: a module comes from the first folder there that
holds it. Python keeps one module per name, so the checks here remember what earlier runs of this
process have imported.
"""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from ppo.config.keys import Config
from ppo.config.traits import NamesModule, NamesModuleWithDot, keys_with, value_at
from ppo.errors import ConfigError, warn

_ENTRY_POINT = re.compile(r"([\w.]+):[\w.]+")  # as in gymnasium.register
_INSTALLATIONS = ("site-packages", "dist-packages")

_files_of_runs: set[Path] = set()  # the module files that runs of this process use
_added_folders: set[str] = set()  # on sys.path only because a run needed them
_reported: set[tuple[Path, Path]] = set()  # (the file that is used, the one that is not)


def with_module_folders(config: Config, first: Sequence[Path]) -> Config:
    """Put the folders that hold the config's modules on its `python_path`, in the order of search.

    That order is `first`, the working folder, and the folders that are on `python_path` already.
    """
    modules = list(_named_modules(config))
    if not modules:
        return config
    here = str(Path.cwd())

    def holds_module(folder: str) -> bool:
        return any(_find(module, [folder]) for module in modules)

    leading = [str(folder.resolve()) for folder in first if holds_module(str(folder))]
    copies = _copies_below(here, config)
    if any(map(holds_module, copies)):
        leading += copies
    # A run that began here with another folder's module must not switch to this folder's.
    is_ranked = config.run.working_dir == here and here in config.python_path
    if holds_module(here) and not is_ranked:
        leading.append(here)
    return _with_python_path(config, [*leading, *config.python_path])


def with_folder_of(module: str, folder: str, config: Config) -> Config:
    """Record that the run uses `module` from `folder`, where the program has imported it."""
    if _find(module, config.python_path) in (None, _find(module, [folder])):
        python_path = [*config.python_path, folder]
    else:
        python_path = [folder, *config.python_path]
    if _find(module, [os.getcwd()]):
        python_path.append(os.getcwd())
    config = _with_python_path(config, python_path)
    if file := _find(module, [folder]):
        _files_of_runs.add(file)
    if len(config.python_path) > 1 and Path(folder).name not in _INSTALLATIONS:
        _warn_of_rivals(_with_helpers(module, config.python_path), config.python_path)
    return config


def prepare_import(module: str, key: str, python_path: Sequence[str]) -> None:
    """Order `sys.path` so that importing `module`, here or in a worker, gives this run's code.

    A ConfigError about `key` says that another run's code has taken a name that this run needs.
    """
    # Installed packages that Python knows of keep their place, behind the user's own code.
    folders = [
        folder
        for folder in python_path
        if folder not in sys.path or Path(folder).name not in _INSTALLATIONS
    ]
    files = _with_helpers(module, folders)
    if module not in files:
        _refuse_leftover(module, key, folders)
    imported = {name: _imported_file(name) or file for name, file in files.items()}
    taken = [name for name in files if not _same_code(imported[name], files[name])]
    for name in taken:
        if imported[name] in _files_of_runs:
            raise _name_is_taken(name, imported[name], f"its own is {files[name]}", key)
    if taken:  # by the program itself, whose choice stands
        _warn_once(taken[0], imported[taken[0]], files[taken[0]])
    else:
        _warn_of_rivals(files, folders)
    if module in taken:
        folders.insert(0, str(import_root(module, imported[module])))
    _files_of_runs.update(imported[name] for name in files if name not in taken)
    _added_folders.update(folder for folder in folders if folder not in sys.path)
    sys.path[:] = [*folders, *(folder for folder in sys.path if folder not in folders)]


def import_root(module: str, file: Path) -> Path:
    """The folder that must be on `sys.path` for `file` to be imported as `module`."""
    depth = module.count(".")
    if file.name == "__init__.py":
        depth += 1
    return file.parents[min(depth, len(file.parents) - 1)]


def _named_modules(config: Config) -> Iterator[str]:
    for key in keys_with(NamesModule):
        value = value_at(config, key)
        for reference in filter(None, value if isinstance(value, list) else [value]):
            if ":" in reference:
                yield reference.partition(":")[0]
            elif "." in reference and key in keys_with(NamesModuleWithDot):
                yield reference.rpartition(".")[0]
    yield from _modules_within(config.env.agents.settings)


def _modules_within(data: object) -> Iterator[str]:
    """Find the module of each `module:Name` in nested dicts, such as a policy's own settings."""
    if isinstance(data, dict):
        for value in data.values():
            yield from _modules_within(value)
    elif isinstance(data, str) and (match := _ENTRY_POINT.fullmatch(data)):
        yield match[1]


def _copies_below(here: str, config: Config) -> list[str]:
    """Find the folders of `python_path` again in `here`, taken as a copy of `run.working_dir`.

    For a run that began in /old with /old/src on its path, that is `here`/src.
    """
    before = config.run.working_dir
    if before is None or before == here:
        return []
    inside = [Path(folder) for folder in config.python_path if Path(folder).is_relative_to(before)]
    copies = [Path(here, folder.relative_to(before)) for folder in inside]
    return [str(copy) for copy in copies if os.path.isdir(copy)]


def _with_python_path(config: Config, folders: Sequence[str]) -> Config:
    python_path = list(dict.fromkeys(folders))
    if python_path == config.python_path and (config.run.working_dir or not python_path):
        return config
    config = config.model_copy(update={"python_path": python_path})
    return config.replace("run", working_dir=os.getcwd())


def _find(module: str, folders: Sequence[str]) -> Path | None:
    """The source file of `module` in the first of `folders` that holds it."""
    for folder in folders:
        stem = os.path.join(folder, *module.split("."))
        for file in os.path.join(stem, "__init__.py"), f"{stem}.py":
            if os.path.isfile(file):
                return Path(os.path.abspath(file))
    return None


def _with_helpers(module: str, folders: Sequence[str]) -> dict[str, Path]:
    """The files of `module` and of all that it imports from `folders`, by module name."""
    files: dict[str, Path] = {}
    waiting = [module]
    for name in waiting:
        # ppo and the standard library are imported already, whatever the folders hold.
        top_level = name.partition(".")[0]
        if not name or name in files or top_level == "ppo" or top_level in sys.stdlib_module_names:
            continue
        package = name.rpartition(".")[0]
        waiting.append(package)
        if file := _find(name, folders):
            files[name] = file
            relative_to = name if file.name == "__init__.py" else package
            waiting += _imports(_read(file) or b"", relative_to)
    return files


@cache
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """The names in a module's import statements and entry points. Not all of them are modules."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return ()  # importing the module reports it
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leaves the package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and (match := _ENTRY_POINT.fullmatch(str(node.value))):
            names.append(match[1])
    return tuple(names)


def _read(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _same_code(first: Path, second: Path) -> bool:
    return first == second or _read(first) == _read(second)


def _imported_file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return None if file is None else Path(os.path.abspath(file))


def _refuse_leftover(module: str, key: str, python_path: Sequence[str]) -> None:
    """Refuse to take a module from another run's folder in place of a lost or an installed one."""
    file = _imported_file(module)
    if file is None or file not in _files_of_runs:
        return
    folder = str(import_root(module, file))
    if folder not in _added_folders:
        return
    original_path = [entry for entry in sys.path if entry not in _added_folders]
    if installed := PathFinder.find_spec(module.partition(".")[0], original_path):
        if installed.origin and not Path(installed.origin).resolve().is_relative_to(folder):
            raise _name_is_taken(module, file, f"its own is {installed.origin}", key)
    elif python_path:
        raise _name_is_taken(module, file, f"its own is not in {', '.join(python_path)}", key)


def _name_is_taken(module: str, file: Path, instead: str, key: str) -> ConfigError:
    return ConfigError(
        f"this run needs a module {module}, and {instead}, but another run of this process has "
        f"imported {file} under that name. Open the runs in separate processes, or rename one "
        "of the modules",
        key,
    )


def _warn_of_rivals(files: dict[str, Path], folders: Sequence[str]) -> None:
    """Warn of the first of `files` of which another folder holds a different version."""
    for name, file in files.items():
        for folder in folders:
            if (rival := _find(name, [folder])) and not _same_code(file, rival):
                _warn_once(name, file, rival)
                return


def _warn_once(module: str, used: Path, unused: Path) -> None:
    if (used, unused) not in _reported:
        _reported.add((used, unused))
        warn(f"Two folders hold different versions of {module}: {used} is used, and not {unused}.")
