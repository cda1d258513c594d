"""Finding the modules and parameters in an agent's attributes, however deep they lie."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from ppo.records.serialization import SCALARS
from ppo.subclassing.reflection import RECORD_CLASSES, fields_of, is_from_library, is_transparent

Learnable = nn.Module | nn.Parameter

_LEAVES = {*SCALARS, np.ndarray, Tensor}
MODULE_INTERNALS = frozenset(vars(nn.Module()))


@dataclass
class Found:
    """What lies below the direct parts. A name is Python's way there, such as `heads['a'][0]`."""

    parts: dict[str, Learnable] = field(default_factory=dict)
    optimizers: list[Optimizer] = field(default_factory=list)


def direct_parts(attributes: Mapping[str, Any]) -> dict[str, Learnable]:
    """Return the modules and parameters that are an attribute, or an item of one."""
    parts = {}
    for name, value in attributes.items():
        if isinstance(value, Learnable):
            parts[name] = value
        elif isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts |= {
                f"{name}[{key!r}]": item for key, item in items if isinstance(item, Learnable)
            }
    return parts


def nested_parts(attributes: Mapping[str, Any], ignored: Iterable[Any], home: str) -> Found:
    """Search containers, objects and modules' plain attributes for all parts but the direct ones.

    The search does not enter the objects in `ignored`. `home` is the agent's module.
    """
    found, seen = Found(), {id(value) for value in ignored}
    covered = {id(inner) for part in direct_parts(attributes).values() for inner in contents(part)}
    queue = deque(attributes.items())
    while queue:
        name, value = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Optimizer):
            found.optimizers.append(value)
            continue
        if isinstance(value, Learnable) and id(value) not in covered:
            found.parts[name] = value
            covered.update(map(id, contents(value)))
        queue.extend(_children(name, value, home))
    return found


def contents(part: Learnable) -> list[Any]:
    """Return a part with the modules and parameters that torch counts as its own."""
    return [*part.modules(), *part.parameters()] if isinstance(part, nn.Module) else [part]


def parameters_of(part: Learnable) -> list[Tensor]:
    return list(part.parameters()) if isinstance(part, nn.Module) else [part]


def _children(name: str, value: Any, home: str) -> Iterator[tuple[str, Any]]:
    items: Iterable[tuple[Any, Any]] = ()
    fields: Mapping[str, Any] = {}
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list | tuple | deque):
        items = enumerate(value)
    elif isinstance(value, nn.Module):
        plain = {key: item for key, item in vars(value).items() if key not in MODULE_INTERNALS}
        fields = dict(value.named_children()) | plain
    elif _is_searched(value, home):
        fields = fields_of(value)
    for key, item in items:
        if type(item) not in _LEAVES:
            yield f"{name}[{key!r}]", item
    for key, item in fields.items():
        if type(item) not in _LEAVES:
            yield f"{name}.{key}", item


def _is_searched(value: Any, home: str) -> bool:
    """Return whether to search an object. A library's, such as a pipeline, minds its own models."""
    is_record = isinstance(value, RECORD_CLASSES) or is_dataclass(value)
    return is_transparent(value) and (
        is_record or not is_from_library(type(value).__module__, home)
    )
