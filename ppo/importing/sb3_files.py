"""Reading the files that Stable-Baselines3 (SB3) saves: a model's .zip, and a VecNormalize."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray

from ppo.errors import ConfigError
from ppo.importing.pickles import Call, as_array, read_pickle
from ppo.importing.support import require_stock_ppo
from ppo.spaces.kinds import Space

MOST_BYTES = 2**29  # that a file, or the weights or the settings in it, may unpack to
_MOST_PARTS = 1000  # of a Dict space


@dataclass(frozen=True)
class SavedModel:
    """What a model's .zip holds."""

    path: Path
    # The algorithm's attributes. An object is a dict: a pickle, and its attributes as text.
    data: dict[str, Any]
    weights: dict[str, torch.Tensor]
    observation_space: Space  # after any stacking and transposing
    action_space: Space
    is_masked: bool

    @property
    def policy_kwargs(self) -> dict[str, Any]:
        return dict(self.data.get("policy_kwargs") or {})

    def pickle_of(self, name: str) -> bytes | None:
        """Return the pickle of an attribute; None if that is plain data."""
        return _pickle_in(self.data.get(name))


class Moments(NamedTuple):
    """One of a VecNormalize's running means."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    samples: float


@dataclass(frozen=True)
class SavedNormalizer:
    """What a VecNormalize's file holds."""

    path: Path
    observations: dict[str, Moments]  # of the parts that it normalises; a plain space's is ""
    returns: Moments | None  # None unless it scales the rewards
    clip: float
    epsilon: float


@contextmanager
def reading(path: Path, kind: str = "a Stable-Baselines3 model") -> Iterator[None]:
    """Turn whatever goes wrong with a file in the block into a ConfigError that names it."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file surfaces as almost any exception
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ConfigError(f"{path} is damaged, or is not {kind}. {cause:.200}") from None


def read_model(path: Path) -> SavedModel:
    """Read a PPO model. Like SB3, it adds a missing .zip to the name."""
    if not path.is_file() and Path(f"{path}.zip").is_file():
        path = Path(f"{path}.zip")
    with reading(path), zipfile.ZipFile(path) as archive:
        data = json.loads(_unpack(archive, "data"))
        policy_class = read_pickle(_pickle_in(data["policy_class"]) or b"")
        is_masked = require_stock_ppo(data, policy_class)
        observation_space, action_space = (
            _space(read_pickle(_pickle_in(data[name]) or b""))
            for name in ("observation_space", "action_space")
        )
        weights = _weights(_unpack(archive, "policy.pth"))
    return SavedModel(path, data, weights, observation_space, action_space, is_masked)


def read_normalizer(path: Path) -> SavedNormalizer:
    """Read the file that `VecNormalize.save` writes."""
    with reading(path, "a VecNormalize file"):
        _require_small(path.stat().st_size, "it")
        state = read_pickle(path.read_bytes()).state
        observations = {}
        if state["norm_obs"]:
            found = state["obs_rms"]
            by_part = found if isinstance(found, dict) else {"": found}
            observations = {name: _moments(each) for name, each in by_part.items()}
        returns = _moments(state["ret_rms"]) if state["norm_reward"] else None
        clip, epsilon = (float(as_array(state[name])) for name in ("clip_obs", "epsilon"))
    return SavedNormalizer(path, observations, returns, clip, epsilon)


def _pickle_in(entry: Any) -> bytes | None:
    is_object = isinstance(entry, dict) and ":serialized:" in entry
    return base64.b64decode(entry[":serialized:"]) if is_object else None


def _unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    _require_small(size, name)
    with archive.open(name) as member:
        return member.read(size)  # with a limit, in case the stated size is false


def _require_small(size: int, name: str) -> None:
    if size > MOST_BYTES:
        raise ConfigError(f"{name} takes {size >> 20:,} MiB, and the limit is {MOST_BYTES >> 20}")


def _weights(content: bytes) -> dict[str, torch.Tensor]:
    if zipfile.is_zipfile(io.BytesIO(content)):  # as it is from torch 1.6 on
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        _require_small(sum(member.file_size for member in members), "policy.pth")
    weights = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    _require_small(sum(4 * tensor.numel() for tensor in weights.values()), "policy.pth")
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise ConfigError(f"the weights {name} hold NaN or infinity")
    return dict(weights)


def _space(saved: Call, may_nest: bool = True) -> Space:
    """Rebuild a space of Gymnasium's or of the old Gym's."""
    state = saved.state
    match saved.name:
        case "Box":
            low, high = as_array(state["low"]), as_array(state["high"])
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete":  # SB3 ignores a `start`
            return spaces.Discrete(int(as_array(state["n"])))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(as_array(state["nvec"]))
        case "MultiBinary":
            shape = state.get("_shape", state.get("shape"))
            return spaces.MultiBinary([int(as_array(side)) for side in shape])
        case "Dict" if may_nest:
            parts = state["spaces"].items if isinstance(state["spaces"], Call) else state["spaces"]
            if len(parts) > _MOST_PARTS:
                raise ConfigError(f"a space has {len(parts):,} parts; the limit is {_MOST_PARTS:,}")
            return spaces.Dict([(key, _space(part, may_nest=False)) for key, part in parts.items()])
    raise ConfigError(f"a space of the class {saved.name:.80} cannot be converted")


def _moments(saved: Call) -> Moments:
    mean, variance, count = (
        as_array(saved.state[n]).astype(float) for n in ("mean", "var", "count")
    )
    if mean.shape != variance.shape or not (np.isfinite(mean + variance) & (variance >= 0)).all():
        raise ConfigError("its means and variances are not finite, or do not fit each other")
    return Moments(mean, variance, float(count))
