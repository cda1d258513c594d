"""The quick checks of small arrays give what the plain ones give."""

import numpy as np
import pytest

from ppo.arrays import any_true, is_finite


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (3e38, np.float32, True),  # although the sum of two is not
        (3e38, np.float64, True),
        (-4e38, np.float64, False),
        (1.7e308, np.float64, False),
        (np.nan, np.float32, False),
        (-np.inf, np.float16, False),
        (6e4, np.float16, True),
    ],
)
def test_finite_means_finite_as_a_float32(size, value, dtype, expected):
    array = np.zeros((size, 4), dtype)[:, ::2]
    array[-1] = value
    assert is_finite(array) is expected


@pytest.mark.parametrize("size", [1, 8, 1000])
def test_one_flag_is_enough(size):
    flags = np.zeros((size, 2), bool)
    flags[-1, 1] = True
    assert (any_true(flags[:, 0]), any_true(flags[:, 1])) == (False, True)
