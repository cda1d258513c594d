"""An episode's pictures as a GIF."""

import io
from typing import Any

import numpy as np
from PIL import Image

_SHORTEST_FRAME = 20  # milliseconds: browsers slow a GIF down if it asks for less


class Clip:
    """Collects an episode's frames, each shrunk to fit `side` pixels to keep the GIF small."""

    def __init__(self, frames_per_second: float, side: int) -> None:
        self.frames: list[Image.Image] = []
        self._side, self._offered = side, 0
        self._stride = int(np.ceil(_SHORTEST_FRAME * frames_per_second / 1000))
        self._duration = round(100 * self._stride / frames_per_second) * 10  # a GIF counts in 10 ms

    def add(self, pixels: Any) -> None:
        if self._offered % self._stride == 0:
            frame = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
            frame.thumbnail((self._side, self._side))
            self.frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
        self._offered += 1

    def gif(self) -> bytes:
        content, (first, *rest) = io.BytesIO(), self.frames
        first.save(
            content, "GIF", save_all=True, append_images=rest, duration=self._duration, loop=0
        )
        return content.getvalue()
