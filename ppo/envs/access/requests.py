"""Reading an attribute of one env, setting one, or calling a method, through its wrappers."""

import inspect
import pickle
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, NamedTuple

from ppo.envs.layers import UNUSED_NAME
from ppo.envs.making.registry import describe_failure
from ppo.errors import PPOError, did_you_mean

_MISSING: Any = object()


@dataclass(frozen=True)
class Request:
    """What is asked of some envs."""

    method: Literal["get_attr", "set_attr", "call"]
    name: str  # dots reach into the attributes and dict entries of an attribute
    pickled: bytes  # the pair (args, kwargs). Each env unpickles a copy of its own
    envs: tuple[int, ...] | None  # their indices; None for all

    def __str__(self) -> str:
        return f"training_envs.{self.method}({self.name!r})"

    def is_for(self, env: int) -> bool:
        return self.envs is None or env in self.envs


class Answer(NamedTuple):
    """One env's answer to a request."""

    value: Any = None
    error: PPOError | None = None


def carry_out(request: Request, layers: Sequence[Any], who: str) -> Answer:
    """Carry out a request on an env's `layers`, outermost first. `who` names it in an error."""
    try:
        owner, name = _locate(request, layers)
        args, kwargs = pickle.loads(request.pickled)
        if request.method == "set_attr":
            is_record = isinstance(owner, dict) or is_dataclass(owner)
            if is_record and _locate(request, layers)[0] is not owner:
                whole = request.name.rpartition(".")[0]
                raise _Refusal(f"{whole} gives a new copy each time, so set all of it instead.")
            _write(owner, name, args[0])
            return Answer()
        value = _read(owner, name)
        if request.method == "get_attr":
            return Answer(value)
        if not callable(value):
            raise _Refusal(
                f"{name} is no method, but of type {type(value).__name__}. Use get_attr."
            )
        return Answer(value(*args, **kwargs))
    except _Refusal as refusal:
        return Answer(error=PPOError(f"{request} failed in {who}: {refusal}"))
    except Exception as cause:
        error = PPOError(f"{request} failed in {who}: {describe_failure(cause)}")
        error.__cause__ = cause
        return Answer(error=error)


def is_shared(request: Request, first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether a request leads to one and the same object in the layers of two envs."""
    try:
        return _locate(request, first)[0] is _locate(request, second)[0]
    except Exception:  # carrying it out will report that
        return False


def _locate(request: Request, layers: Sequence[Any]) -> tuple[Any, str]:
    """Follow a request's dots, and return the last object with the name in it."""
    name, *rest = request.name.split(".")
    owner = _owner(layers, name, to_write=request.method == "set_attr" and not rest)
    for inner in rest:
        owner, name = _read(owner, name), inner
    return owner, name


class _Refusal(Exception):
    """The request names something that the env lacks."""


def _owner(layers: Sequence[Any], name: str, to_write: bool) -> Any:
    """Return the outermost layer that has the attribute itself, or else forwards it."""
    defined = [(layer, inspect.getattr_static(layer, name, _MISSING)) for layer in layers]
    owners = [(layer, found) for layer, found in defined if found is not _MISSING]
    for layer, found in owners:
        is_read_only = isinstance(found, property) and found.fset is None
        if not (to_write and is_read_only):
            return layer
    if owners:
        return owners[0][0]  # which will say that it cannot be written
    # From the inside: a value written to a wrapper that only forwards would never reach the env.
    for layer in reversed(layers):
        if _answers(layer, name) and not _answers(layer, UNUSED_NAME):
            return layer
    raise _lacking(name, layers)


def _answers(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except Exception:  # a __getattr__ that reads a dict raises KeyError
        return False
    return True


def _has(owner: Any, name: str) -> bool:
    return inspect.getattr_static(owner, name, _MISSING) is not _MISSING or _answers(owner, name)


def _read(owner: Any, name: str) -> Any:
    if isinstance(owner, Mapping) and name in owner:
        return owner[name]
    if not _has(owner, name):
        raise _lacking(name, [owner])
    return getattr(owner, name)


def _write(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, MutableMapping) and name in owner:
        owner[name] = value
        return
    if not _has(owner, name):
        raise _lacking(name, [owner])
    is_forwarded = inspect.getattr_static(owner, name, _MISSING) is _MISSING
    forwards_writes = any("__setattr__" in vars(kind) for kind in type(owner).__mro__[:-1])
    if is_forwarded and not forwards_writes:
        raise _Refusal(
            f"{type(owner).__name__} only forwards {name} from another object, which would not see "
            f"the new value. Name that object too, as in 'simulator.{name}'."
        )
    setattr(owner, name, value)


def _lacking(name: str, owners: Sequence[Any]) -> _Refusal:
    names = [
        str(n) for owner in owners for n in (owner if isinstance(owner, Mapping) else dir(owner))
    ]
    return _Refusal(f"{type(owners[-1]).__name__} has no {name!r}.{did_you_mean(name, names)}")
