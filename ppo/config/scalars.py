"""Numbers and choices as people write them: 3e-4, 1_000_000, 2^10, ReLU."""

import math
import numbers
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_DECIMAL = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"([-+]?)({_DECIMAL})(?:\s*\^\s*([-+]?{_DECIMAL}))?")
_LARGEST_EXACT = 2**53
_LONGEST = 400  # characters: a float's whole range, written out


def parse_number(text: str) -> int | float | None:
    """The number that `text` spells, or None if it spells none.

    1e6 and 2^10 come back as ints, since they also serve as counts in `env.kwargs`, where no
    schema says which type is wanted. Powers are taken in floating point, so none takes long.
    """
    text = text.strip()
    match = _NUMBER.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None:
        return None
    sign, base, exponent = match.groups()
    try:
        value = math.pow(float(base), float(exponent or 1))
    except (OverflowError, ValueError):
        value = math.inf
    if _INTEGER.fullmatch(text) and math.isfinite(value):
        return int(text)
    if sign == "-":
        value = -value
    abbreviated = exponent is not None or "e" in base.lower()
    if abbreviated and value.is_integer() and abs(value) <= _LARGEST_EXACT:
        return int(value)
    return value


def to_number(value: Any) -> int | float:
    """Convert a number or its text to a finite int or float, or raise a ValueError."""
    number = parse_number(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        message = f"expected a number such as 0.5, 3e-4 or 2^10, got {value!r:.80}"
        if isinstance(value, str) and value.count("^") > 1:
            message += ". A number has at most one ^"
        if isinstance(value, str) and re.fullmatch(r"[-+]?[0-9.]+,[0-9,.eE+-]+", value):
            message += ". Write decimals with a point, and group digits with _"
        raise ValueError(message)
    if isinstance(number, numbers.Integral):
        return int(number)
    if not math.isfinite(number):
        raise ValueError(f"expected a finite number, up to 1e308, got {value!r}")
    return float(number)


def _to_whole_number(value: Any) -> int:
    number = to_number(value)
    if number != int(number):
        raise ValueError(f"expected a whole number, got {value!r}")
    return int(number)


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Number = Annotated[float, BeforeValidator(to_number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Whole = Annotated[int, BeforeValidator(_to_whole_number), Field(le=2**63 - 1)]
Count = Annotated[Whole, Field(ge=1)]
CountOrZero = Annotated[Whole, Field(ge=0)]
