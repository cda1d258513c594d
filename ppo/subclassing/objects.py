"""Saving and restoring ordinary Python objects: instances, functions and shared references.

Pickle cannot do this job. A checkpoint must hold no code, and a restored value must go into the
object that the constructor has just built, to which other objects already refer.
"""

import functools
import logging
import operator
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from ppo.config.section import Section
from ppo.records.serialization import (
    SCALARS,
    NotRebuildable,
    Restorer,
    Saver,
    has_state_dict,
    kind_of,
    tagged,
)
from ppo.subclassing.reflection import Names, fields_of, is_transparent, is_transparent_class

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_PLAIN_CONTAINERS = (dict, list, tuple, set, deque)
# Values without state, which are recognised by their repr.
_STATELESS = (
    *(Section, np.dtype, torch.device, range, slice, re.Pattern, logging.Logger),
    *(operator.itemgetter, operator.attrgetter),
)


class ObjectSaver(Saver):
    """Saves several named values, and keeps track of the objects that they share.

    `known` names the objects that are saved elsewhere, such as the network; a reference to one of
    them is saved as its name.
    """

    def __init__(self, names: Names, known: Mapping[str, Any] | None = None) -> None:
        self._names = names
        self._known = {id(value): name for name, value in reversed([*(known or {}).items()])}
        self._seen: dict[int, tuple[str, Any]] = {}  # id -> its label, and itself to keep the id
        self._shared: set[int] = set()
        self._slot, self._count = "", 0
        self.found: list[tuple[str, Any]] = []  # modules, parameters and optimizers, by value name
        self.classes: set[type] = set()  # of the objects that were met

    def save_all(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the saved forms by name, and what is wrong with each value that has none."""
        result = self._save_once(values)
        # Only a first pass shows which objects need a label for later references to them.
        return self._save_once(values) if self._shared else result

    def save(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self._known:
            return tagged("known", self._known[id(value)])
        if (name := constant_name(value, self._names)) is not None:
            return tagged("constant", name)
        if isinstance(value, tuple | frozenset | np.generic | PurePath | bytes | complex):
            return self._save_content(value)  # immutable, so sharing it has no effect
        if id(value) in self._seen:
            self._shared.add(id(value))
            return tagged("again", self._seen[id(value)][0])
        self._count += 1
        label = f"{self._slot}#{self._count}"
        self._seen[id(value)] = label, value
        self.classes.add(type(value))
        if isinstance(value, nn.Module | nn.Parameter | torch.optim.Optimizer):
            self.found.append((self._slot, value))
        is_shared, saved = id(value) in self._shared, self._save_content(value)
        return tagged("shared", {"label": label, "value": saved}) if is_shared else saved

    def save_object(self, value: Any) -> Any:
        if has_state_dict(value):
            return tagged("state", ObjectSaver(self._names).save_copy(value.state_dict()))
        if isinstance(value, PurePath):
            return tagged("path", str(value))
        if type(value) is bytes:
            return tagged("bytes", value.hex())
        if type(value) is complex:
            return tagged("complex", (value.real, value.imag))
        if isinstance(value, MethodType | BuiltinFunctionType):
            return tagged("method", {"owner": self.save(value.__self__), "name": value.__name__})
        if isinstance(value, functools.partial):
            return tagged("partial", self.save((value.func, value.args, value.keywords)))
        if isinstance(value, FunctionType):
            name = tagged("constant", _function_name(value, self._names))
            return tagged("function", {"name": name, "fields": self.save(_captured(value))})
        if is_transparent(value):
            return tagged("object", self._class_and_fields(value))
        raise TypeError(f"a {type(value).__name__}")

    def save_copy(self, value: Any) -> Any:
        """Save one value that shares nothing with any other."""
        saved, problems = self.save_all({"": value})
        if problems:
            raise TypeError(problems[""])
        return saved[""]

    def _save_once(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        # The last pass's objects stay alive, or a new one could get an id that is in `_shared`.
        self._kept_alive, self._seen, self.found = self._seen, {}, []
        saved, problems = {}, {}
        for name, value in values.items():
            self._slot, self._count, before = name, 0, len(self._seen)
            try:
                saved[name] = self.save(value)
            except Exception as error:  # a user's state_dict may raise anything
                problems[name] = _describe(value, error)
                while len(self._seen) > before:  # nothing may refer to a part of this value
                    self._seen.popitem()
        return saved, problems

    def _save_content(self, value: Any) -> Any:
        is_subclass = isinstance(value, _CONTAINERS) and type(value) not in _PLAIN_CONTAINERS
        if not is_subclass:
            return super().save(value)
        content = self._class_and_fields(value)
        if isinstance(value, defaultdict):
            content["factory"] = self.save(value.default_factory)
        return tagged("container", content | {"items": self.save_items(value)})

    def _class_and_fields(self, value: Any) -> dict[str, Any]:
        fields = {name: self.save(item) for name, item in fields_of(value).items()}
        return {"class": tagged("constant", self._names.name(type(value))), "fields": fields}


class ObjectRestorer(Restorer):
    """Restores what one `ObjectSaver.save_all` gave, in the same order."""

    def __init__(self, names: Names, known: Mapping[str, Any] | None = None) -> None:
        self._names, self._known = names, known or {}
        self._labelled: dict[str, Any] = {}
        # An object takes one saved value. Two attributes that begin as one may since have parted.
        self._taken = {id(value): value for value in self._known.values()}

    def restore(self, saved: Any, current: Any = None) -> Any:
        kind = kind_of(saved)
        if kind in ("known", "again"):
            objects = self._known if kind == "known" else self._labelled
            if saved["content"] not in objects:
                raise NotRebuildable(saved["content"])
            return objects[saved["content"]]
        if kind == "shared":
            return self._restore_shared(saved["content"], current)
        if kind != "constant" and type(saved) not in SCALARS:
            current = self._take(current)
        if kind != "container" and type(current) not in _PLAIN_CONTAINERS:
            is_container = isinstance(current, _CONTAINERS)
            if is_container and not isinstance(current, tuple) and kind != "state":
                current = None  # a plain list or dict has replaced one of another class
        return super().restore(saved, current)

    def restore_tagged(self, kind: str, content: Any, current: Any) -> Any:
        match kind:
            case "constant":
                return self._find_constant(content, current)
            case "state" if has_state_dict(current):
                current.load_state_dict(ObjectRestorer(self._names).restore(content))
                return current
            case "path":
                return current if str(current) == content else Path(content)
            case "bytes":
                return bytes.fromhex(content)
            case "complex":
                return complex(*content)
            case "method":
                owner = self.restore(content["owner"], getattr(current, "__self__", None))
                if not hasattr(owner, content["name"]):
                    raise NotRebuildable(content["name"])
                return getattr(owner, content["name"])
            case "partial":
                is_partial = isinstance(current, functools.partial)
                old = (current.func, current.args, current.keywords) if is_partial else None
                function, args, keywords = self.restore(content, old)
                return functools.partial(function, *args, **keywords)
            case "function":
                return self._restore_function(content, current)
            case "object":
                return self._restore_fields(content, self._instance(content, current))
            case "container":
                return self._restore_container(content, current)
        return super().restore_tagged(kind, content, current)

    def _take(self, current: Any) -> Any:
        if type(current) in SCALARS or isinstance(current, tuple):
            return current
        if id(current) in self._taken:
            return None
        self._taken[id(current)] = current
        return current

    def _restore_shared(self, content: dict[str, Any], current: Any) -> Any:
        label, saved = content["label"], content["value"]
        if id(current) in self._taken:
            current = None
        # Its parts may refer back to it, so it must exist before they are restored.
        if kind_of(saved) == "object":
            current = self._instance(saved["content"], current)
        if current is not None:
            self._labelled[label] = current
        self._labelled[label] = self.restore(saved, current)
        return self._labelled[label]

    def _find_constant(self, name: str, current: Any) -> Any:
        members = list(type(current)) if isinstance(current, Enum) else []
        for candidate in current, *members, self._names.find(name):
            if constant_name(candidate, self._names) == name:
                return candidate
        raise NotRebuildable(name)

    def _instance(self, content: dict[str, Any], current: Any) -> Any:
        """Return `current` if it is of the saved class, or else an empty instance of that class."""
        kind = self.restore(content["class"], type(current))
        if type(current) is kind:
            return current
        if not (isinstance(kind, type) and is_transparent_class(kind)):
            raise NotRebuildable(content["class"]["content"])
        return SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)

    def _restore_fields(self, content: dict[str, Any], target: Any) -> Any:
        old = fields_of(target)
        for name in old.keys() - content["fields"].keys():
            object.__delattr__(target, name)
        for name, saved in content["fields"].items():
            value = self.restore(saved, old.get(name))
            if hasattr(target, "__dict__") and not hasattr(type(target), "__slots__"):
                vars(target)[name] = value  # past any property of the same name
            else:
                object.__setattr__(target, name, value)
        return target

    def _restore_container(self, content: dict[str, Any], current: Any) -> Any:
        """Restore a subclass of a built-in container, such as a Counter or a named tuple."""
        kind = self.restore(content["class"], type(current))
        base: Any = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
        if base is None:
            raise NotRebuildable(content["class"]["content"])
        if base in (tuple, frozenset):
            items = super().restore(content["items"], current)
            target = torch.Size(items) if kind is torch.Size else base.__new__(kind, items)
            return self._restore_fields(content, target)
        target = current if type(current) is kind else kind.__new__(kind)
        if base is deque and target is not current:
            deque.__init__(target, (), content["items"]["content"][1])
        self._restore_fields(content, target)
        if "factory" in content:
            target.default_factory = self.restore(content["factory"], target.default_factory)
        return super().restore(content["items"], target)

    def _restore_function(self, content: dict[str, Any], current: Any) -> Any:
        """Restore the variables that a local function has captured. Its code cannot be rebuilt."""
        name = content["name"]["content"]
        if not isinstance(current, FunctionType) or _function_name(current, self._names) != name:
            raise NotRebuildable(name)
        values = self.restore(content["fields"], _captured(current))
        for variable, cell in _cells(current).items():
            if variable in values["closure"]:
                cell.cell_contents = values["closure"][variable]
        current.__defaults__, current.__kwdefaults__ = values["defaults"]
        return current


def constant_name(value: Any, names: Names) -> str | None:
    """Return the text that stands for a value without state, such as a class; otherwise None."""
    if isinstance(value, _STATELESS):
        return repr(value)
    if isinstance(value, Enum):
        return f"{names.name(type(value))}.{value.name}"
    if isinstance(value, torch.dtype):
        return str(value).replace(".", ":")
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None):
        return f"{value.__module__}:{value.__name__}"
    if isinstance(value, np.ufunc):
        return f"numpy:{value.__name__}"
    if isinstance(value, type) or (callable(value) and names.find(names.name(value)) is value):
        return names.name(value)
    return None


def _function_name(function: FunctionType, names: Names) -> str:
    is_lambda = function.__name__ == "<lambda>"
    line = f" on line {function.__code__.co_firstlineno}" if is_lambda else ""
    return names.name(function) + line


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _captured(function: FunctionType) -> dict[str, Any]:
    """Return all that a function keeps between calls."""
    closure = {}
    for variable, cell in _cells(function).items():
        with suppress(ValueError):  # the variable has not been assigned yet
            closure[variable] = cell.cell_contents
    defaults = function.__defaults__, function.__kwdefaults__
    return {"closure": closure, "defaults": defaults, "attributes": vars(function)}


def _describe(value: Any, error: Exception) -> str:
    """Say what a value is, and which part of it cannot be saved."""
    what = f"a {type(value).__name__}"
    if not isinstance(error, TypeError):
        return f"{what}: {type(error).__name__}: {error!s:.80}"
    return what if str(error) == what else f"{what} that holds {error!s:.80}"
