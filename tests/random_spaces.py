"""Random nested spaces, for property tests."""

import numpy as np
from gymnasium import spaces


def random_space(seed, text=False):
    space = _space(np.random.default_rng(seed), text, depth=3)
    space.seed(seed)
    return space


def _space(rng, text, depth):
    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    kinds = ["box", "scalar", "ints", "image", "discrete", "large", "multi", "binary"]
    kinds += ["text"] * text + ["dict", "tuple"] * (2 * depth)
    match rng.choice(kinds):
        case "dict":
            keys = rng.permutation(list("zyxab"))[: rng.integers(1, 4)].tolist()
            return spaces.Dict([(key, _space(rng, text, depth - 1)) for key in keys])
        case "tuple":
            return spaces.Tuple([_space(rng, text, depth - 1) for _ in range(rng.integers(1, 4))])
        case "box":
            dtype = rng.choice([np.float16, np.float32, np.float64])
            low = (rng.normal(size=shape) * 20).astype(dtype)
            return spaces.Box(low, low + dtype(rng.uniform(0.1, 9)), dtype=dtype)
        case "scalar":
            return spaces.Box(-0.1, 0.3, ())
        case "ints":
            return spaces.Box(-3, 7, shape, np.int16)
        case "image":
            return spaces.Box(0, 255, (4, 5, 3), np.uint8)
        case "discrete":
            return spaces.Discrete(rng.integers(1, 6), start=rng.integers(-3, 3))
        case "large":
            return spaces.Discrete(1500, start=-7)
        case "multi":
            return spaces.MultiDiscrete(rng.integers(1, 5, shape), start=rng.integers(-2, 2, shape))
        case "binary":
            return spaces.MultiBinary(shape if len(shape) > 1 else shape[0])
    return spaces.Text(6, min_length=0, charset="aB <>é")


def leaves(value, space):
    """(member, space) of each part, with Dict keys sorted."""
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces) for leaf in leaves(value[key], space[key])]
    if isinstance(space, spaces.Tuple):
        return [leaf for pair in zip(value, space.spaces, strict=True) for leaf in leaves(*pair)]
    return [(value, space)]
