"""The arguments of a subclass's constructor, which a resumed run must be given again."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ppo.errors import ConfigError
from ppo.records.serialization import NotRebuildable
from ppo.subclassing.reflection import Names
from ppo.subclassing.restoring import ObjectRestorer
from ppo.subclassing.saving import ObjectSaver

_OURS = ("config", "env", "eval_env")  # the config records these


def call_after_constructor(kind: Any, root: type, callback: Callable[[Any], None]) -> None:
    """Have `callback(agent)` called once the outermost `__init__` of a `kind` has returned.

    `root` is PPO, whose own constructor is not wrapped.
    """
    definer = next(base for base in kind.__mro__ if "__init__" in vars(base))
    if definer is not kind and issubclass(definer, root):
        return  # that constructor calls it already
    constructor = kind.__init__

    @functools.wraps(constructor)
    def construct(agent: Any, /, *args: Any, **kwargs: Any) -> None:
        if definer is kind:
            constructor(agent, *args, **kwargs)
        else:  # a mixin's. In a further subclass, another constructor may come before it
            super(kind, agent).__init__(*args, **kwargs)
        if type(agent).__init__ is construct:
            callback(agent)

    kind.__init__ = construct


def name_arguments(kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the subclass's own arguments by name. `args` are those that followed the config."""
    named = dict(kwargs)
    for constructor in _constructors(kind):
        parameters = _parameters(constructor)
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        named |= dict(zip(names, args, strict=False))
        args = args[len(names) :]  # what *args took goes on to the next constructor
    return {name: value for name, value in named.items() if name not in _OURS}


def own_parameters(kind: type) -> set[str]:
    """Return the names of the arguments that the subclass's constructors add."""
    parameters = [p for constructor in _constructors(kind) for p in _parameters(constructor)]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {p.name for p in parameters if p.kind not in variadic} - {*_OURS}


def save_arguments(arguments: Mapping[str, Any], names: Names) -> dict[str, Any]:
    """Return the saved form of each argument. One that has none is in `unsaved`."""
    saved, unsaved = ObjectSaver(names).save_all(arguments)
    lost = dict.fromkeys(place.partition(".")[0] for place in unsaved)
    return {"saved": {name: saved[name] for name in saved if name not in lost}, "unsaved": [*lost]}


def restore_arguments(
    kind: type, state: Mapping[str, Any] | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments to resume with: those `given`, over those that the run began with."""
    if state is None:
        return dict(given)
    parameters = {p.name: p for p in _parameters(_constructors(kind)[0])}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    restorer, arguments = ObjectRestorer(Names(kind.__module__)), {}
    for name in [*state["saved"], *state["unsaved"]]:
        if name in given or not (name in parameters or takes_any):
            continue
        try:
            if name in state["unsaved"]:
                raise NotRebuildable(name)
            arguments[name] = restorer.restore(state["saved"][name])
        except NotRebuildable:
            if name in parameters and parameters[name].default is inspect.Parameter.empty:
                raise ConfigError(
                    f"{kind.__name__} needs its argument {name}, which a checkpoint cannot hold. "
                    f"Pass it again: {kind.__name__}.resume(run, {name}=...)"
                ) from None
    return arguments | dict(given)


def _constructors(kind: type) -> list[Any]:
    return [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]


def _parameters(constructor: Any) -> list[inspect.Parameter]:
    """Return a constructor's parameters after `self` and the config."""
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    takes_config = parameters and parameters[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
    return parameters[1:] if takes_config else parameters
