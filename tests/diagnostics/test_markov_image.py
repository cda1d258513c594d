import numpy as np
import pytest
import torch
from PIL import Image

from ppo import visualize_markov_state

GRAY = np.stack([np.full((20, 30), level, np.uint8) for level in (0, 51, 102)])
RGB = np.stack([np.full((20, 30, 3), colour, np.uint8) for colour in ([255, 0, 0], [0, 0, 255])])


def tile_centres(image, count):
    xs = [int((i + 0.5) * image.width / count) for i in range(count)]
    return [image.getpixel((x, image.height // 2)) for x in xs]


@pytest.mark.parametrize(
    "state",
    [
        GRAY,
        GRAY[..., None],
        GRAY[None, :, None],
        GRAY / 255,
        torch.tensor(GRAY / 255, requires_grad=True),
        np.stack([GRAY[[0, 1, 2]], 0 * GRAY])[..., None],
    ],
)
def test_gray_frames_stand_side_by_side(state):
    assert tile_centres(visualize_markov_state(state), 3) == [0, 51, 102]


@pytest.mark.parametrize("state", [RGB, RGB[None], torch.from_numpy(RGB).permute(0, 3, 1, 2)])
def test_rgb_frames_keep_their_colours(state):
    assert tile_centres(visualize_markov_state(state), 2) == [(255, 0, 0), (0, 0, 255)]


def test_frame_shape_settles_what_the_axes_mean():
    batch = np.stack([0 * GRAY, GRAY])  # without it, this could be two RGB frames
    assert tile_centres(visualize_markov_state(batch, (20, 30), index=1), 3) == [0, 51, 102]
    vectors = np.arange(24.0).reshape(2, 3, 4)
    assert visualize_markov_state(vectors, (4,), index=1) == visualize_markov_state(vectors[1])
    with pytest.raises(ValueError, match=r"frames of shape \(5,\)"):
        visualize_markov_state(vectors, (5,))


def test_vectors_become_a_heat_map_with_a_column_per_frame():
    image = visualize_markov_state(np.array([[-2.0], [0.0], [2.0], [np.nan]]))
    negative, zero, positive, nan = (image.getpixel((40 + 72 * i, 22)) for i in range(4))
    assert negative[2] > negative[0]
    assert positive[0] > positive[2]
    assert (zero, nan) == ((255, 255, 255), (255, 0, 255))


def test_a_window_and_a_key_press_only_when_asked(monkeypatch):
    calls = []
    monkeypatch.setattr(Image.Image, "show", lambda *_, **__: calls.append("window"))
    monkeypatch.setattr("builtins.input", lambda _: calls.append("key"))
    image = visualize_markov_state(GRAY, path="state.png")
    assert calls == []
    np.testing.assert_array_equal(Image.open("state.png"), image)
    visualize_markov_state(GRAY, show=True, wait=True)
    assert calls == ["window", "key"]
