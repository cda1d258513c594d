"""Converting spaces to and from tensors and plain data, which a checkpoint can hold."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ppo.spaces.kinds import AnyText, Space


def space_to_data(space: Space) -> dict[str, Any]:
    """Describe a space in data that `torch.load` reads with `weights_only`."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {k: space_to_data(s) for k, s in space.spaces.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_data(part) for part in space.spaces]}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", **lengths, "charset": space.characters}
    fields: dict[str, Any] = {"type": "AnyText"}
    if isinstance(space, spaces.Discrete):
        fields = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        fields = {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    elif isinstance(space, spaces.MultiBinary):
        fields = {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    elif isinstance(space, spaces.Box):
        fields = {"type": "Box", "low": torch.tensor(space.low), "high": torch.tensor(space.high)}
    return fields | {"dtype": str(space.dtype)}


def space_from_data(data: dict[str, Any]) -> Space:
    """Rebuild the space that `space_to_data` described."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(k, space_from_data(part)) for k, part in data["parts"].items()])
        case "Tuple":
            return spaces.Tuple(map(space_from_data, data["parts"]))
        case "Text":
            lengths = {name: data[name] for name in ("min_length", "max_length")}
            return spaces.Text(**lengths, charset=data["charset"])
        case "AnyText":
            return AnyText()
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    dtype = np.dtype(data["dtype"]).type
    if data["type"] == "Box":
        return spaces.Box(data["low"].numpy(), data["high"].numpy(), dtype=dtype)
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(data["n"], dtype, start=data["start"])
    # Older Gymnasium releases have only int64 Discrete spaces, and no dtype argument.
    options: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
    return spaces.Discrete(data["n"], start=data["start"], **options)
