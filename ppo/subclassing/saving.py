"""Saving ordinary Python objects: instances, functions and shared references.

Pickle cannot do this job. A checkpoint must hold no code, and a restored value must go into the
object that the constructor has just built, to which other objects already refer.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import nn

from ppo.records.serialization import (
    ON_GPU,
    SCALARS,
    Saver,
    has_state_dict,
    kind_of,
    tagged,
)
from ppo.subclassing.constants import TEXT_CLASSES, constant_name, function_name
from ppo.subclassing.reflection import Names, fields_of, is_from_library, is_transparent
from ppo.system.closures import closure_of

CONTAINERS = (dict, list, tuple, set, frozenset, deque)
PLAIN_CONTAINERS = (dict, list, tuple, set, deque)
_DATA = {*PLAIN_CONTAINERS, np.ndarray, torch.Tensor}  # most of a large state, and never constants
_IMMUTABLE = (tuple, frozenset, np.generic, PurePath, bytes, *TEXT_CLASSES)


class ObjectSaver(Saver):
    """Saves several named values, and keeps track of the objects that they share.

    `known` names the objects that are saved elsewhere, such as the network; a reference to one of
    them is saved as its name. `is_saved` says whether to save a place such as `helper.lock`.
    """

    def __init__(
        self,
        names: Names,
        known: Mapping[str, Any] | None = None,
        is_saved: Callable[[str], bool] = lambda place: True,
    ) -> None:
        self._names, self._is_saved = names, is_saved
        self._known = {id(value): name for name, value in reversed([*(known or {}).items()])}
        self._seen: dict[int, tuple[str, Any]] = {}  # id -> its label, and itself to keep the id
        self._shared: set[int] = set()
        self._memory: dict[int, str] = {}  # the label of each whole array, by its memory
        self._slot, self._place, self._count = "", "", 0
        self._problems: dict[str, str] = {}
        self.found: list[tuple[str, Any]] = []  # modules, parameters and optimizers, by value name
        self.classes: set[type] = set()  # of the objects that were met

    def save_all(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the saved forms by name, and what is wrong with each place that has none."""
        result = self._save_once(values)
        # Only a first pass shows which objects need a label for later references to them.
        return self._save_once(values) if self._shared else result

    def save(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self._known:
            return tagged("known", self._known[id(value)])
        if type(value) not in _DATA and (name := constant_name(value, self._names)) is not None:
            return tagged("constant", name)
        if isinstance(value, _IMMUTABLE):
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
        if (memory := _memory_of(value)) is not None:
            address, is_view = memory
            if not is_view:
                self._memory[address] = label
            elif address in self._memory:  # noted, so that a resume sees if the link is lost
                saved = tagged("view", {"of": self._memory[address], "value": saved})
        return tagged("shared", {"label": label, "value": saved}) if is_shared else saved

    def save_object(self, value: Any) -> Any:
        if has_state_dict(value):
            state = ObjectSaver(self._names).save_copy(value.state_dict())
            return tagged("stateful", {"class": self._class(value), "state": state})
        if isinstance(value, PurePath):
            return tagged("path", str(value))
        if type(value) in TEXT_CLASSES:
            return tagged("text", (type(value).__name__, str(value)))
        if isinstance(value, MethodType | BuiltinFunctionType):
            return tagged("method", {"owner": self.save(value.__self__), "name": value.__name__})
        if isinstance(value, functools.partial):
            return tagged("partial", self.save((value.func, value.args, value.keywords)))
        if isinstance(value, FunctionType):
            name = tagged("constant", function_name(value, self._names))
            return tagged("function", {"name": name, "fields": self.save(captured_by(value))})
        if is_transparent(value):
            return tagged("object", self._class_and_fields(value))
        raise TypeError(f"a {type(value).__name__}")

    def save_copy(self, value: Any) -> Any:
        """Save one value that shares nothing with any other."""
        saved, problems = self.save_all({"": value})
        if problems:
            raise TypeError(next(iter(problems.values())))
        return saved[""]

    def _save_once(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
        # The last pass's objects stay alive, or a new one could get an id that is in `_shared`.
        self._kept_alive, self._seen, self.found = self._seen, {}, []
        saved, self._problems, self._memory = {}, {}, {}
        for name, value in values.items():
            self._slot, self._count = name, 0
            if kind_of(form := self._save_at(name, value)) != "left out":
                saved[name] = form
        return saved, self._problems

    def _save_at(self, place: str, value: Any) -> Any:
        """Save the value at a place. If that fails, note the problem and leave the value out."""
        outer, before = self._place, len(self._seen)
        self._place = place
        try:
            return self.save(value)
        except Exception as error:  # a user's state_dict may raise anything
            if isinstance(error, RecursionError) and place != self._slot:
                raise
            self._problems[place] = _describe(value, error)
            while len(self._seen) > before:  # nothing may refer to a part of this value
                self._seen.popitem()
            return tagged("left out", None)
        finally:
            self._place = outer

    def _save_content(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor | torch.Generator) and value.device.type == "cuda":
            return tagged(ON_GPU, super().save(value))
        is_subclass = isinstance(value, CONTAINERS) and type(value) not in PLAIN_CONTAINERS
        if not is_subclass:
            return super().save(value)
        content = self._class_and_fields(value)
        if isinstance(value, defaultdict):
            content["factory"] = self.save(value.default_factory)
        return tagged("container", content | {"items": self.save_items(value)})

    def _class_and_fields(self, value: Any) -> dict[str, Any]:
        # Of a library's object, all fields are saved or none: half of a writer would not work.
        is_users = not is_from_library(type(value).__module__, self._names.home)
        fields = {}
        for name, item in fields_of(value).items():
            place = f"{self._place}.{name}"
            if not self._is_saved(place):
                fields[name] = tagged("left out", None)
            elif is_users or is_dataclass(value):
                fields[name] = self._save_at(place, item)
            else:
                fields[name] = self.save(item)
        return {"class": self._class(value), "fields": fields}

    def _class(self, value: Any) -> dict[str, Any]:
        return tagged("constant", self._names.name(type(value)))


def captured_by(function: FunctionType) -> dict[str, Any]:
    """Return all that a function keeps between calls."""
    defaults = function.__defaults__, function.__kwdefaults__
    return {"closure": closure_of(function), "defaults": defaults, "attributes": vars(function)}


def _memory_of(value: Any) -> tuple[int, bool] | None:
    """Identify the memory of an array or a tensor, and say whether it is a view of a part of it."""
    if type(value) is np.ndarray:
        return (id(value), False) if value.base is None else (id(value.base), True)
    if type(value) is torch.Tensor and value.layout == torch.strided and value.numel() > 0:
        storage = value.untyped_storage()
        return storage.data_ptr(), value.nbytes < storage.nbytes()
    return None


def _describe(value: Any, error: Exception) -> str:
    """Say what a value is, and which part of it cannot be saved."""
    what = f"a {type(value).__name__}"
    if not isinstance(error, TypeError):
        return f"{what}: {type(error).__name__}: {error!s:.80}"
    return what if str(error) == what else f"{what} that holds {error!s:.80}"
