"""Watching a step's Python for effects of its own, which a replay of its tensor operations lacks.

Whenever the step enters a user's function, what that function can reach is copied before it
runs. Afterwards the copies show what has changed, and can be put back.
"""

import datetime
import dis
import gc
import os
import random
import sys
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import torch

from ppo.engines.recording import HOST_READS, host_read_error
from ppo.engines.snapshot import Place, Snapshot, is_users
from ppo.errors import CaptureError

_ADVICE = "a replay runs no Python, so keep such state in a tensor that is changed in place"
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_OUTSIDE_WORLD: dict[Any, str] = {
    **{getattr(time, name + unit): "reads the clock" for name in _CLOCKS for unit in ("", "_ns")},
    datetime.datetime.now: "reads the clock",
    datetime.datetime.utcnow: "reads the clock",
    print: "prints",
    open: "opens a file",
}
_GLOBAL_GENERATORS = {
    "Python's random generator": random.random,
    "NumPy's random generator": np.random.random,
}

# Finding the functions that run a piece of code takes a search of the whole heap.
FunctionCache = dict[CodeType, weakref.WeakSet[FunctionType]]


class Effects:
    """Finds and undoes what the Python of one call of a step changes.

    `owners` are objects to watch even if no user's code names them. A watch that is not
    `thorough` is quicker: it leaves out large containers, and calls of the clock and the like.
    """

    def __init__(
        self, functions: FunctionCache, owners: Iterable[object] = (), *, thorough: bool = True
    ) -> None:
        self._functions, self._thorough = functions, thorough
        self._snapshot = Snapshot(thorough)
        self._entered: dict[CodeType, None] = {}  # the user's code that has run, in order
        self._inner: set[CodeType] = set()  # functions that are defined by the step itself
        self._created: dict[int, object] = {}  # objects that the step itself has made
        self._importing = False
        self._refusal: CaptureError | None = None
        for owner in owners:
            self._snapshot.add(owner, Place(type(owner).__name__))

    @property
    def saw_users_code(self) -> bool:
        return bool(self._entered)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch a block. It is stopped by CaptureError before an effect that cannot be undone."""
        with ExitStack() as stack:
            if gc.isenabled():  # a collection would run the finalizers of unrelated objects
                gc.disable()
                stack.callback(gc.enable)
            # On a GPU the backward pass would run in another thread, out of sight.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.callback(sys.settrace, sys.gettrace())
            sys.settrace(self._on_call)
            if self._thorough and sys.getprofile() is None:  # a profiler cannot be put back
                stack.callback(sys.setprofile, None)
                sys.setprofile(self._on_builtin_call)
            yield
        if self._refusal is not None:  # the user's code has caught it
            raise self._refusal

    def error(self) -> CaptureError | None:
        """Return an error that names a variable which has changed, if there is one."""
        place = self._snapshot.first_change()
        return None if place is None else self._error_at(place, "changes")

    def undo(self) -> None:
        self._snapshot.restore()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._importing:
            return None
        name = frame.f_code.co_name
        if name == "_find_and_load":  # an import runs much code, but only once
            self._importing = True
            return self._until_imported
        if name == "__init__" and (created := frame.f_locals.get("self")) is not None:
            self._created[id(created)] = created
        if is_users(frame.f_globals.get("__name__")):
            self._enter(frame)
        return None

    def _until_imported(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._importing = event != "return"
        return self._until_imported

    def _enter(self, frame: FrameType) -> None:
        """Copy what a user's function can reach, before its first line runs."""
        code, snapshot = frame.f_code, self._snapshot
        receiver = frame.f_locals.get("self")
        if id(receiver) not in self._created:
            snapshot.add(receiver, Place(type(receiver).__name__))
        if code not in self._entered:
            if not self._entered:
                for label, method in _GLOBAL_GENERATORS.items():
                    snapshot.add(method, Place(label, "random"))
            self._entered[code] = None
            self._inner.update(inner for inner in code.co_consts if isinstance(inner, CodeType))
            # A string may be an attribute's name, for getattr.
            snapshot.follow([*code.co_names, *(c for c in code.co_consts if isinstance(c, str))])
            snapshot.add_globals(frame.f_globals, code.co_names)
            if code not in self._inner:
                for function in self._functions_of(frame):
                    snapshot.add_closure_and_defaults(function)
        if snapshot.iterator is not None:
            self._refusal = self._error_at(snapshot.iterator, "uses the iterator")
            raise self._refusal

    def _functions_of(self, frame: FrameType) -> Iterable[FunctionType]:
        """Return the functions that run a frame's code, if they can hold state of their own."""
        code = frame.f_code
        if code not in self._functions:
            has_closure = bool(set(code.co_freevars) - {"__class__"})
            if not has_closure and all(map(self._cannot_be_state, frame.f_locals.values())):
                return ()
            referrers = gc.get_referrers(code)
            self._functions[code] = weakref.WeakSet(f for f in referrers if type(f) is FunctionType)
        return self._functions[code]

    def _cannot_be_state(self, argument: Any) -> bool:
        """Return whether an argument is certainly no default value that is yet to be copied."""
        return id(argument) in self._created or self._snapshot.covers(argument)

    def _on_builtin_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or self._importing:
            return
        if function is os.urandom:
            self._refusal = CaptureError("it draws the system's random numbers; use torch's")
        elif not is_users(frame.f_globals.get("__name__")):
            return
        elif (action := _OUTSIDE_WORLD.get(function)) is not None:
            line = _line(frame.f_code, frame.f_lineno)
            self._refusal = CaptureError(
                f"{frame.f_code.co_name}() {action} at {line}; a replay runs no Python, so do "
                "that in a hook"
            )
        elif function.__name__ in HOST_READS and isinstance(function.__self__, torch.Tensor):
            self._refusal = host_read_error()  # in a backward pass, where a Recording misses it
        if self._refusal is not None:
            raise self._refusal

    def _error_at(self, place: Place, action: str) -> CaptureError:
        """Return an error with the user's line that assigns to a place, or else that names it."""
        instructions = [(code, i) for code in self._entered for i in dis.get_instructions(code)]
        mentions = [(code, i) for code, i in instructions if i.argval == place.name]
        stores = [(code, i) for code, i in mentions if i.opname.startswith("STORE")]
        for code, instruction in stores or mentions:
            if instruction.positions is not None and instruction.positions.lineno is not None:
                line = _line(code, instruction.positions.lineno)
                return CaptureError(f"{code.co_name}() {action} {place.path} at {line}; {_ADVICE}")
        return CaptureError(f"it {action} {place.path}; {_ADVICE}")


def _line(code: CodeType, number: int) -> str:
    return f"{os.path.basename(code.co_filename)}:{number}"
