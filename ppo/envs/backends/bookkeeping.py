"""Finding the attributes that an env only keeps as a record, such as a count of its steps.

The env's own code never reads them, so they cannot change what it does after a resume.
"""

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any

_ADDING = {"append", "extend", "add", "write", "writerow", "flush"}
# Modules whose classes read no attribute of a user's env.
_NEUTRAL = (
    "builtins.",
    "typing.",
    "abc.",
    "gymnasium.core.",
    "gymnasium.utils.",
    "gymnasium.wrappers.",
    "pettingzoo.utils.",
    "ppo.",
)


def write_only_attributes(layers: Iterable[Any]) -> set[str]:
    """Return the attributes that an env and its wrappers assign or add to, and never read."""
    written: set[str] = set()
    read: set[str] = set()
    for kind in {kind for layer in layers for kind in type(layer).__mro__}:
        if f"{kind.__module__}.".startswith(_NEUTRAL):
            continue
        if (uses := _uses(kind)) is None:
            return set()
        written |= uses[0]
        read |= uses[1]
    return written - read


@functools.cache
def _uses(kind: type) -> tuple[set[str], set[str]] | None:
    """Return the attributes that a class writes and reads; None if its source does not tell."""
    if (definition := _definition(kind)) is None:
        return None
    nodes = list(ast.walk(definition))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    if _hands_itself_out(nodes) or any(node.attr == "__dict__" for node in attributes):
        return None
    added_to = {
        node.value.func.value
        for node in nodes
        if isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Call)
        and isinstance(node.value.func, ast.Attribute)
        and node.value.func.attr in _ADDING
    }
    written: set[str] = set()
    read = {str(node.value) for node in nodes if isinstance(node, ast.Constant)}  # as by getattr
    for node in attributes:
        is_written = isinstance(node.ctx, ast.Store) or node in added_to
        (written if is_written else read).add(node.attr)
    return written, read


def _definition(kind: type) -> ast.AST | None:
    """Return the parsed source of a class, or None if it has none."""
    with suppress(OSError, TypeError, SyntaxError):
        return ast.parse(textwrap.dedent(inspect.getsource(kind)))
    # A notebook is no file, but each method names its cell, whose text IPython keeps in linecache.
    for code in (m.__code__ for m in vars(kind).values() if isinstance(m, FunctionType)):
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
                if (
                    isinstance(node, ast.ClassDef)
                    and node.name == kind.__name__
                    and node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)
                ):
                    return node
    return None


def _hands_itself_out(nodes: list[ast.AST]) -> bool:
    """Whether `self` is passed to other code, which might read any attribute."""
    harmless = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "__init__":
            harmless.update(node.args[:1])  # Base.__init__(self)
    names = (node for node in nodes if isinstance(node, ast.Name) and node.id == "self")
    return not harmless.issuperset(names)
