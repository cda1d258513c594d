"""Envs that are told apart by what they pay. Workers import this module, so it has no torch."""

import numpy as np

from tests.toy_envs import Counter


class Training(Counter):
    """An episode of three steps returns 3. Its picture is as bright as its reward."""

    metadata = {"render_modes": ["rgb_array", "human"]}  # noqa: RUF012
    pay = 1.0

    def __init__(self, render_mode=None):
        super().__init__(reward=self.pay)
        self.render_mode = render_mode

    def render(self):
        return np.full((4, 4, 3), self.pay, np.uint8)


class HeldOut(Training):
    """An episode returns 30."""

    pay = 10.0


class Other(Training):
    """An episode returns 300."""

    pay = 100.0


def held_out(render_mode=None):
    return HeldOut(render_mode)
