"""The values that have no state, and that a checkpoint holds as a name or a text."""

import datetime
import decimal
import fractions
import logging
import operator
import re
from collections.abc import Callable
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle

from ppo.config.section import Section
from ppo.subclassing.reflection import (
    Names,
)

# Values without state, which are recognised by their repr.
_STATELESS = (
    *(Section, np.dtype, torch.device, range, slice, re.Pattern, logging.Logger),
    *(operator.itemgetter, operator.attrgetter),
)


# Immutable classes whose str() this function reads back.
TEXT_CLASSES: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    fractions.Fraction: fractions.Fraction,
    complex: complex,
}


def constant_name(value: Any, names: Names) -> str | None:
    """Return the text that stands for a value without state, such as a class; otherwise None."""
    if isinstance(value, _STATELESS):
        return repr(value)
    if isinstance(value, RemovableHandle):
        return "a hook's handle"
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


def function_name(function: FunctionType, names: Names) -> str:
    """Return a name that tells a function from the others of its module."""
    is_lambda = function.__name__ == "<lambda>"
    line = f" on line {function.__code__.co_firstlineno}" if is_lambda else ""
    return names.name(function) + line
