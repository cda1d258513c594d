"""Reading from a user's compiled methods which names they read and which they change."""

import dis
import inspect
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

from ppo.subclassing.reflection import is_stock

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", *_ATTRIBUTE_LOADS)
_ORDERED_READERS = ("list", "tuple", "iter", "enumerate", "zip", "map")
_ADDING_METHODS = ("append", "extend", "add")


def user_bases(classes: Iterable[type]) -> list[type]:
    """Return these classes and their bases, without torch's and ours."""
    bases = (base for kind in classes for base in kind.__mro__[:-1])
    return [base for base in dict.fromkeys(bases) if not is_stock(base)]


def methods_of(classes: Iterable[type]) -> list[FunctionType]:
    """Return the functions behind the classes' methods, static and class methods and properties."""
    functions = []
    for kind in classes:
        for member in vars(kind).values():
            if isinstance(member, staticmethod | classmethod):
                member = member.__func__
            elif isinstance(member, property):
                member = member.fget
            if isinstance(member, FunctionType):
                functions.append(inspect.unwrap(member))
    return [function for function in functions if isinstance(function, FunctionType)]


def names_read(code: CodeType) -> set[str]:
    """Return the names that code loads, unless only to add to a log, which cannot steer a run."""
    return {
        instruction.argval
        for instruction, following in _pairs(code)
        if instruction.opname in _LOADS and not _adds(following)
    }


def attributes_changed(code: CodeType) -> set[str]:
    """Return the names of the attributes that code assigns, deletes or adds items to."""
    return {
        instruction.argval
        for instruction, following in _pairs(code)
        if instruction.opname in ("STORE_ATTR", "DELETE_ATTR")
        or (instruction.opname in _ATTRIBUTE_LOADS and _adds(following))
    }


def attributes_iterated(code: CodeType) -> set[str]:
    """Return the names of the attributes whose items code takes in their order."""
    instructions = [instruction for instruction, _ in _pairs(code)]
    names = set()
    for call, _, load, following in zip(*(instructions[i:] for i in range(4)), strict=False):
        is_passed = call.opname == "LOAD_GLOBAL" and call.argval in _ORDERED_READERS
        is_walked = following.opname in ("GET_ITER", "LIST_EXTEND") or following.argval == "pop"
        if load.opname in _ATTRIBUTE_LOADS and (is_passed or is_walked):
            names.add(load.argval)
    return names


def _adds(instruction: dis.Instruction) -> bool:
    return instruction.opname in _ATTRIBUTE_LOADS and instruction.argval in _ADDING_METHODS


def _pairs(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    """Yield each instruction with the next, also in nested functions and comprehensions."""
    yield from itertools.pairwise(dis.get_instructions(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _pairs(constant)
