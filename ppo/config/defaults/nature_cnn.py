"""The default network for large images."""

from ppo.config.keys import ConvLayer

NATURE_CNN: list[ConvLayer | int] = [  # Mnih et al. 2015
    ConvLayer(out_channels=32, kernel_size=8, stride=4),
    ConvLayer(out_channels=64, kernel_size=4, stride=2),
    ConvLayer(out_channels=64, kernel_size=3, stride=1),
    512,
]
LEAST_NATURE_SIDE = 36  # a smaller image is used up before its third layer
_NATURE_STRIDE = 8  # of its three layers together


def padded_nature_cnn(sides: tuple[int, ...]) -> list[ConvLayer | int]:
    """Return the Nature CNN with the least padding that lets it see every pixel.

    It reads windows of 36 pixels, 8 apart, and what is left after the last window is lost.
    """
    padding = 0
    while any(
        (side + 2 * padding - LEAST_NATURE_SIDE) % _NATURE_STRIDE > padding for side in sides
    ):
        padding += 1
    first, *rest = NATURE_CNN
    assert isinstance(first, ConvLayer)
    return [first.model_copy(update={"padding": padding}), *rest]
