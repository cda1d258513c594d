"""Restoring what saving.py has saved, into the objects that a new agent has built."""

import functools
from collections import deque
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from ppo.records.serialization import (
    ON_GPU,
    SCALARS,
    NotRebuildable,
    Restorer,
    kind_of,
)
from ppo.subclassing.constants import TEXT_CLASSES, constant_name, function_name
from ppo.subclassing.reflection import (
    Names,
    fields_of,
    is_transparent_class,
    set_field,
)
from ppo.subclassing.saving import CONTAINERS, PLAIN_CONTAINERS, captured_by
from ppo.system.closures import cells_of


class ObjectRestorer(Restorer):
    """Restores what one `ObjectSaver.save_all` gave, in the same order.

    What was on a GPU, and has no object to go into, is put on `device`: by default the current
    GPU, or the CPU if there is none.
    """

    def __init__(
        self,
        names: Names,
        known: Mapping[str, Any] | None = None,
        device: torch.device | None = None,
    ) -> None:
        self._names, self._known, self._device = names, known or {}, device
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
        if kind == "left out":
            return current
        if kind == "view":
            return self.restore(saved["content"]["value"], current)
        if kind == "shared":
            return self._restore_shared(saved["content"], current)
        if kind != "constant" and type(saved) not in SCALARS:
            current = self._take(current)
        if kind != "container" and type(current) not in PLAIN_CONTAINERS:
            is_container = isinstance(current, CONTAINERS)
            if is_container and not isinstance(current, tuple) and kind != "stateful":
                current = None  # a plain list or dict has replaced one of another class
        return super().restore(saved, current)

    def restore_tagged(self, kind: str, content: Any, current: Any) -> Any:
        if kind == ON_GPU:
            return self._restore_from_gpu(content, current)
        match kind:
            case "constant":
                return self._find_constant(content, current)
            case "stateful" if self._names.name(type(current)) == content["class"]["content"]:
                restorer = ObjectRestorer(self._names, device=self._device)
                current.load_state_dict(restorer.restore(content["state"]))
                return current
            case "path":
                return current if str(current) == content else Path(content)
            case "text":
                readers = {known.__name__: read for known, read in TEXT_CLASSES.items()}
                return readers[content[0]](content[1])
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

    def _restore_from_gpu(self, saved: Any, current: Any) -> Any:
        device = self._device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if not isinstance(current, torch.Tensor | torch.Generator):
            if isinstance(saved, torch.Tensor):
                return saved.to(device, copy=True)
            current = torch.Generator(device)
        return super().restore(saved, current)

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
            set_field(target, name, self.restore(saved, old.get(name)))
        return target

    def _restore_container(self, content: dict[str, Any], current: Any) -> Any:
        """Restore a subclass of a built-in container, such as a Counter or a named tuple."""
        kind = self.restore(content["class"], type(current))
        base: Any = next((base for base in CONTAINERS if issubclass(kind, base)), None)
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
        if not isinstance(current, FunctionType) or function_name(current, self._names) != name:
            raise NotRebuildable(name)
        values = self.restore(content["fields"], captured_by(current))
        for variable, cell in cells_of(current).items():
            if variable in values["closure"]:
                cell.cell_contents = values["closure"][variable]
        current.__defaults__, current.__kwdefaults__ = values["defaults"]
        return current
