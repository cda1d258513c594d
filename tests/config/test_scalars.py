import math
import random

import pytest

from ppo.config.scalars import parse_number


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 0.0003),
        ("1e6", 1000000),
        ("2.5E5", 250000),
        ("1_000_000", 1000000),
        ("2^10", 1024),
        ("2 ^ -2", 0.25),
        ("-2^2", -4),
        ("1.0", 1.0),
        (".5", 0.5),
        ("010", 10),
        ("12345678901234567891", 12345678901234567891),
        ("9^999999999", math.inf),
    ],
)
def test_spellings(text, value):
    number = parse_number(text)
    assert (number, type(number)) == (value, type(value))


@pytest.mark.parametrize("text", ["", "1,5", "9^9^9", "1__0", "nan", "2**3", "1+1", "exit()", "e5"])
def test_not_numbers(text):
    assert parse_number(text) is None


def test_every_float_survives_its_own_repr():
    rng = random.Random(0)
    for _ in range(500):
        value = rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30)
        assert parse_number(repr(value)) == value
