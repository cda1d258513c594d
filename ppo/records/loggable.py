"""Converting what a hook logs to the forms that sinks take.

A function for one value raises a ValueError that says what is wrong, and returns nothing that
shares memory with its argument.
"""

import io
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ppo import arrays
from ppo.errors import PPOError

_CHANNELS = (1, 3, 4)  # gray, RGB and RGBA
_ROUNDING = 1e-3  # how far arithmetic may carry a pixel beyond 0 or 1


def as_numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return an iteration's metrics as floats, or raise PPOError. None stands for not measured."""
    converted = {}
    for tag, value in metrics.items():
        if value is None:
            continue
        try:
            converted[str(tag)] = float(value.detach() if arrays.is_tensor(value) else value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            raise PPOError(f"metrics[{tag!r}] must be one number, not {value!r:.80}") from None
    return converted


def numbers(values: Any) -> NDArray[Any]:
    """Return an array, a tensor or nested lists as an array of bools, integers or floats."""
    try:
        array = np.array(_on_host(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"expected numbers of one shape, but {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, not {values!r:.80}.")
    return array


def number(value: Any) -> float:
    """Return a number, or the only one in an array or a tensor, as a float."""
    array = numbers(value)
    if array.size != 1:
        raise ValueError(
            f"expected one number, but got {array.size}. Log their mean, or use run_log.histogram."
        )
    return float(array.item())


def text(value: Any) -> str:
    """Return a string as it is."""
    if not isinstance(value, str):
        raise ValueError(f"expected a str, not {value!r:.80}.")
    return value


def picture(image: Any) -> Image.Image:
    """Return a Pillow image, an array or a tensor as a gray, RGB or RGBA image."""
    # Pillow's own conversion would clip its modes of wide integers (I) and floats (F).
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels = _as_bytes(_channels_last(numbers(image)))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def draw_and_close(figure: Any) -> Image.Image:
    """Return a picture of a matplotlib figure, and have pyplot forget the figure."""
    figures = sys.modules.get("matplotlib.figure")  # whoever has a figure has imported it
    if figures is None or not isinstance(figure, figures.Figure):
        raise ValueError(f"expected a matplotlib Figure, such as plt.gcf(), not {figure!r:.80}.")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    if (pyplot := sys.modules.get("matplotlib.pyplot")) is not None:
        pyplot.close(figure)
    return Image.open(png)


def _on_host(values: Any) -> Any:
    """Replace tensors, also those in lists, with arrays."""
    if isinstance(values, list | tuple):
        return [_on_host(value) for value in values]
    return arrays.to_numpy(values) if arrays.is_tensor(values) else values


def _channels_last(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return an image as [height, width, channel]."""
    if pixels.size and pixels.ndim == 2:
        return pixels[..., None]
    if pixels.size and pixels.ndim == 3:
        if pixels.shape[-1] in _CHANNELS:
            return pixels
        if pixels.shape[0] in _CHANNELS:
            return np.moveaxis(pixels, 0, -1)
    raise ValueError(
        "expected one image, [height, width] or with 1, 3 or 4 channels last or first, but its "
        f"shape is {list(pixels.shape)}."
    )


def _as_bytes(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    white = 255 if pixels.dtype.kind in "iu" else 1
    low, high = float(pixels.min()), float(pixels.max())
    if not (low >= -_ROUNDING and high <= white + _ROUNDING):  # NaN fails both
        raise ValueError(
            f"pixels of type {pixels.dtype} must lie between 0 and {white}, but these go from "
            f"{low:g} to {high:g}. Scale them."
        )
    scaled: NDArray[np.float32] = pixels.astype(np.float32) * (255 / white)
    return scaled.round().clip(0, 255).astype(np.uint8)
