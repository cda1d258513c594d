"""Reading the data in a pickle without running it.

`pickle.load` imports and calls whatever a file names. Here each such call only becomes a `Call`,
which says what would have been called, and with what.
"""

import itertools
import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_OPCODES = 1_000_000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


@dataclass(eq=False, repr=False)
class Call:
    """An object that a pickle would build by calling a function or a class."""

    name: str  # of that function or class, without its module
    arguments: tuple[Any, ...] = ()
    state: Any = None  # usually its attributes, by name
    items: dict[Any, Any] = field(default_factory=dict)  # if it is a mapping


def read_pickle(content: bytes) -> Any:
    """Return a pickle's data, in which each class is a `Call` without arguments.

    It reads protocols 3 to 5. Anything else, and any damage, raises ValueError.
    """
    reader = _Reader()
    try:
        for opcode, argument, _ in itertools.islice(pickletools.genops(content), _MOST_OPCODES):
            if opcode.name == "STOP":
                return reader.stack.pop()
            reader.step(opcode.name, argument)
    except (IndexError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a pickle is malformed ({type(error).__name__})") from None
    raise ValueError(f"a pickle has more than {_MOST_OPCODES:,} parts")


def as_array(value: Any) -> NDArray[Any]:
    """Return the numbers of a pickled NumPy array or scalar, or of a Python number."""
    match value:
        case bool() | int() | float():
            return np.array(value)
        case Call("scalar", (dtype, content)):
            shape, order = (), "C"
        case Call("_frombuffer", (content, dtype, shape, order, *_)):
            pass
        case Call("_reconstruct", _, (_, shape, dtype, is_fortran, content)):
            order = "F" if is_fortran else "C"
        case _:
            raise ValueError("a pickle holds something else in the place of an array")
    match dtype:
        case Call("dtype", (str(code), *_), (_, str(byte_order), *_)) if code[:1] in "biuf":
            numbers = np.frombuffer(content, byte_order + code)
            return numbers.reshape(shape, order="F" if order == "F" else "C")
    raise ValueError("a pickled array does not hold numbers")


def floats_and_texts(content: bytes) -> tuple[list[float], list[str]]:
    """Return the floats and the texts that a pickle holds anywhere, in their order."""
    found = [value for _, value, _ in itertools.islice(pickletools.genops(content), _MOST_OPCODES)]
    return [x for x in found if isinstance(x, float)], [x for x in found if isinstance(x, str)]


class _Reader:
    """Pickle's stack machine, with nothing that imports, calls, or hashes a container."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "MARK":
                self._marks.append(len(stack))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "GLOBAL":
                stack.append(Call(argument.partition(" ")[2]))
            case "STACK_GLOBAL":
                stack.append(Call(self._pop(2)[1]))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, arguments, *_ = self._pop(3 if opcode == "NEWOBJ_EX" else 2)
                stack.append(Call(function.name, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                self._build_container(opcode)

    def _build_container(self, opcode: str) -> None:
        match opcode:
            case _ if opcode in _TUPLE_SIZES:
                self.stack.append(tuple(self._pop(_TUPLE_SIZES[opcode])))
            case "TUPLE" | "FROZENSET":
                self.stack.append(tuple(self._pop_to_mark()))
            case "EMPTY_LIST" | "EMPTY_SET":
                self.stack.append([])
            case "EMPTY_DICT":
                self.stack.append({})
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._pop_to_mark()
                if isinstance(self.stack[-1], list):
                    self.stack[-1] += items
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._pop_to_mark()
                owner, pairs = self.stack[-1], zip(items[::2], items[1::2], strict=True)
                mapping = owner.items if isinstance(owner, Call) else owner
                mapping.update((key, value) for key, value in pairs if isinstance(key, str))
            case _:
                raise ValueError(f"a pickle uses {opcode}, which is not read")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self.stack) - self._marks.pop())
