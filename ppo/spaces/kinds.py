"""Which spaces are supported, and how they are saved."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ppo.errors import ConfigError

Space = spaces.Space[Any]


def check_supported(observation_space: Space, action_space: Space) -> None:
    if not isinstance(observation_space, spaces.Box | spaces.Discrete):
        raise ConfigError(
            f"{type(observation_space).__name__} observations are not supported, only Box and "
            "Discrete. Most spaces become a Box with env.wrappers=[FlattenObservation]",
            "env.id",
        )
    if not isinstance(action_space, spaces.Box | spaces.Discrete):
        raise ConfigError(
            f"{type(action_space).__name__} actions are not supported, only Box and Discrete. "
            "Convert them with a gymnasium.ActionWrapper in env.wrappers",
            "env.id",
        )


def is_byte_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def is_normalizable(space: Space) -> bool:
    return isinstance(space, spaces.Box) and not is_byte_image(space)


def space_to_data(space: Space) -> dict[str, Any]:
    """A space as tensors and plain data, which a checkpoint can hold."""
    import torch  # not at the top: env workers use this module too

    if isinstance(space, spaces.Discrete):
        fields: dict[str, Any] = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    else:
        assert isinstance(space, spaces.Box)
        fields = {"type": "Box", "low": torch.tensor(space.low), "high": torch.tensor(space.high)}
    return fields | {"dtype": str(space.dtype)}


def space_from_data(data: dict[str, Any]) -> Space:
    dtype = np.dtype(data["dtype"])
    if data["type"] == "Box":
        return spaces.Box(data["low"].numpy(), data["high"].numpy(), dtype=dtype.type)
    # Older Gymnasium releases have only int64 Discrete spaces, and no dtype argument.
    options: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
    return spaces.Discrete(data["n"], start=data["start"], **options)
