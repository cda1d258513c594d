"""Noticing byte images whose values do not fit their declared range."""

from functools import partial

from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.errors import warn
from ppo.system.readback import when_read

_PATIENCE = 512  # observations: a board may begin empty, and a game on a black screen
_DIM = 1 / 8  # of the declared range
_LEAST_RANGE = 32  # below this, even a step of 1 shows


class ByteWatch:
    """Warns once of each byte image that exceeds its upper bound, or stays far below it.

    The network gets such an image divided by that bound. An image is watched until it has shown
    which case it is.
    """

    def __init__(self, images: dict[str, spaces.Box]) -> None:
        self._bounds = {name: max(int(space.high.max()), 1) for name, space in images.items()}
        self._largest = dict.fromkeys(images, 0)  # of the images that are still watched
        self._seen = 0

    @property
    def is_done(self) -> bool:
        return not self._largest

    def see(self, stored: Array) -> None:
        """Take a batch of observations, as the preprocessor stores them."""
        if self.is_done or not len(stored):
            return
        parts = arrays.named(stored)
        largest = {name: parts[name].max() for name in self._largest if name in parts}
        when_read(partial(self._note, len(stored)), ArrayDict(largest))

    def _note(self, count: int, largest: ArrayDict) -> None:
        self._seen += count
        for name, value in largest.items():
            if name in self._largest:
                self._largest[name] = max(self._largest[name], int(value))
                if self._judge(name):
                    del self._largest[name]

    def _judge(self, name: str) -> bool:
        """Warn if need be, and return whether the image needs no more watching."""
        largest, bound = self._largest[name], self._bounds[name]
        image = f"The byte image {name!r}" if name else "The byte image"
        if largest > 2 * bound:
            warn(
                f"{image} is declared to end at {bound} but holds {largest}, so the network gets "
                "values far above 1. Declare its real upper bound in the observation_space."
            )
            return True
        if largest > _DIM * bound:
            return True
        if self._seen < _PATIENCE or largest == 0:
            return self._seen >= 16 * _PATIENCE
        if bound >= _LEAST_RANGE:
            others = " (it applies to all byte images)" if len(self._bounds) > 1 else ""
            warn(
                f"{image} is declared to reach {bound} but held at most {largest} in "
                f"{self._seen:,} observations, so the network gets it as nearly black. Declare its "
                f"real upper bound, or if the bytes are ids, set network.image_symbols to their "
                f"number{others}."
            )
        return True
