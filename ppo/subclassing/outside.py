"""Watching the state that a subclass keeps outside the agent: in globals, closures and classes.

Other agents and the user's script share such state, so a resume does not overwrite it. It only
says when it is no longer what the run had made of it.
"""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

import torch

from ppo.subclassing.bytecode import methods_of, names_read, user_bases
from ppo.subclassing.objects import ObjectSaver, constant_name
from ppo.subclassing.reflection import Names


def outside_values(classes: Iterable[type]) -> dict[str, Any]:
    """Return the globals, closure variables and class attributes that these classes' code reads."""
    bases = user_bases(classes)
    functions = methods_of(bases)
    values, read_anywhere = {}, set()
    for function in functions:  # it grows by the helper functions that are found on the way
        read = names_read(function.__code__)
        read_anywhere |= read
        for name, value in _variables(function, read).items():
            if not isinstance(value, FunctionType):
                values[name] = value
            elif value.__module__ == function.__module__ and value not in functions:
                functions.append(value)
    for base in bases:
        for name in sorted(read_anywhere & vars(base).keys()):
            if not name.startswith("__") and not hasattr(vars(base)[name], "__get__"):
                values[f"{base.__name__}.{name}"] = vars(base)[name]
    return values


def fingerprints(
    values: Mapping[str, Any], names: Names, known: Mapping[str, Any]
) -> dict[str, str]:
    """Return a digest of each value that has state, which is the same in any process."""
    digests = {}
    for name, value in values.items():
        if constant_name(value, names) is None:
            saved, _ = ObjectSaver(names, known).save_all({name: value})
            digest = hashlib.sha256()
            for piece in _pieces(saved[name] if saved else _glimpse(value)):
                digest.update(piece)
            digests[name] = digest.hexdigest()
    return digests


def _variables(function: FunctionType, read: set[str]) -> dict[str, Any]:
    variables = {
        name: function.__globals__[name] for name in sorted(read & {*function.__globals__})
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has not been assigned yet
            if name in read:
                variables[name] = cell.cell_contents
    return variables


def _glimpse(value: Any) -> str:
    """Return what shows of an iterator's position. Nothing shows of other values without a form."""
    if inspect.isgenerator(value):
        return repr(inspect.getgeneratorlocals(value))
    return repr(value) if isinstance(value, Iterator) and " at 0x" not in repr(value) else ""


def _pieces(saved: Any) -> Iterator[Any]:
    if isinstance(saved, torch.Tensor):
        yield saved.to_dense().flatten().view(torch.uint8).numpy()
    elif isinstance(saved, dict | list | tuple):
        for item in saved.items() if isinstance(saved, dict) else saved:
            yield from _pieces(item)
        yield b"]"
    else:
        yield f"{saved!a},".encode()
