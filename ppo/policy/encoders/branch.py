"""Building, checking and calling a module that `network.encoders` names."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ppo.config.keys import Config
from ppo.config.references import import_object
from ppo.errors import ConfigError, blaming, did_you_mean
from ppo.policy.encoders.nature_cnn import NatureCNN
from ppo.policy.encoders.residual_cnn import ResidualCNN
from ppo.policy.encoders.set_encoder import SetEncoder
from ppo.spaces.branches import Branch
from ppo.spaces.kinds import Space
from ppo.spaces.part_preprocessors import Part, Symbols

Tensor = torch.Tensor
# One set's embeddings, [batch, entity, width], and which entities are real, [batch, entity].
Entities = tuple[Tensor, Tensor]

_SHIPPED = (NatureCNN, ResidualCNN, SetEncoder)
_TRIAL_BATCH = 3


class BranchEncoder(nn.Module):
    """Runs the configured `module` on its branch of a state, and gives [batch, `width`].

    `entity_size` is the width of its embeddings by entity, or None if it offers none.
    """

    def __init__(self, branch: Branch, parts: Mapping[str, Part], config: Config) -> None:
        super().__init__()
        self.branch, self._parts = branch, {name: parts[name] for name in branch.names}
        self.module = _build_module(branch, self._parts, config)
        # A first pass finds the widths, and gives lazy layers their weights.
        leading = _TRIAL_BATCH, config.env.markov_length
        blank = {name: part.blank(*leading) for name, part in self._parts.items()}
        self.eval()
        with torch.no_grad():
            self.width = self._find_width(blank)
            self.entity_size = self._find_entity_size(blank)

    @property
    def is_shipped(self) -> bool:
        """Whether the module is one of ppo's own, and so holds none of the user's code."""
        return type(self.module) in _SHIPPED

    def forward(self, stored: Mapping[str, Tensor]) -> Tensor:
        features: Tensor = self.module(self._inputs(stored))
        return features

    def with_entities(self, stored: Mapping[str, Tensor]) -> tuple[Tensor, Entities]:
        """Return the result of `forward`, and the module's embeddings by entity."""
        if type(self.module) is SetEncoder:  # a subclass may have changed either method
            return self.module.summary_and_entities(self._inputs(stored))
        return self(stored), self._embed_entities(stored)

    def _inputs(self, stored: Mapping[str, Tensor]) -> Any:
        return self.branch.inputs(self._parts, stored)

    def _embed_entities(self, stored: Mapping[str, Tensor]) -> Any:
        module: Any = self.module
        return module.embed_entities(self._inputs(stored))

    def _find_width(self, blank: Mapping[str, Tensor]) -> int:
        name, given = type(self.module).__name__, _describe(self._inputs(blank))
        try:
            features = self(blank)
        except Exception as error:
            raise ConfigError(
                f"{name} failed on {given}, whose axes are [batch, frame, ...]. "
                f"{type(error).__name__}: {error}",
                self.branch.config_key,
            ) from error
        if not _is_batch(features, 2, torch.float32):
            raise ConfigError(
                f"{name} must map [batch, frame, ...] to float32 [batch, width], but {given} gave "
                f"{_describe(features)}",
                self.branch.config_key,
            )
        lone = self({key: part[:1] for key, part in blank.items()})
        if lone.ndim != 2:
            raise ConfigError(
                f"{name} gave {_describe(lone)} for a batch of 1, and not [1, width]. Give "
                "squeeze() the axis to remove",
                self.branch.config_key,
            )
        return int(features.shape[1])

    def _find_entity_size(self, blank: Mapping[str, Tensor]) -> int | None:
        if not inspect.ismethod(getattr(self.module, "embed_entities", None)):
            return None
        match result := self._embed_entities(blank):
            case (embeddings, present) if (
                _is_batch(embeddings, 3, torch.float32)
                and _is_batch(present, 2, torch.bool)
                and present.shape == embeddings.shape[:2]
            ):
                return int(embeddings.shape[2])
        raise ConfigError(
            f"{type(self.module).__name__}.embed_entities() must return float32 [batch, entity, "
            f"width] and bool [batch, entity], but a batch of {_TRIAL_BATCH} gave "
            f"{_describe(result)}",
            self.branch.config_key,
        )


def _build_module(branch: Branch, parts: Mapping[str, Part], config: Config) -> nn.Module:
    entry, key = config.network.encoders[branch.name], branch.config_key
    if ":" not in entry.id:
        hint = did_you_mean(f"ppo:{entry.id}", [f"ppo:{kind.__name__}" for kind in _SHIPPED])
        raise ConfigError(f"expected module:Class, got {entry.id!r}.{hint}", f"{key}.id")
    build = import_object(entry.id, f"{key}.id", config.python_path)
    if isinstance(build, nn.Module) or not callable(build):
        message = f"{entry.id} must be a class of nn.Module, but is {_describe(build)}"
        raise ConfigError(message, f"{key}.id")
    space = branch.input_space(parts)
    kwargs = copy.deepcopy(entry.kwargs)  # the config must stay as it was written
    if build in (NatureCNN, ResidualCNN) and (part := next(iter(parts.values()))).image is not None:
        # A space does not say where its channels are, but `network.image_channels` does.
        is_first = part.image.channels_first and not isinstance(part, Symbols)
        kwargs.setdefault("channels_first", is_first)
    _check_arguments(build, entry.id, space, kwargs, key)
    try:
        with blaming(key):
            module = build(space, **kwargs)
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        message = f"{entry.id} could not be built. {type(error).__name__}: {error}"
        raise ConfigError(message, key) from error
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{entry.id} gave {_describe(module)}, not an nn.Module", f"{key}.id")
    return module


def _check_arguments(build: Any, name: str, space: Space, kwargs: dict[str, Any], key: str) -> None:
    """Raise ConfigError unless `build` can be called as `build(space, **kwargs)`."""
    try:
        signature = inspect.signature(build)
    except ValueError:  # written in C; calling it will tell
        return
    try:
        signature.bind(space, **kwargs)
    except TypeError as error:
        takes = list(signature.parameters)
        hints = "".join(did_you_mean(given, takes) for given in kwargs if given not in takes)
        raise ConfigError(
            f"an encoder is built as Encoder(space, **kwargs), and {name} takes "
            f"({', '.join(takes)}): {error}.{hints}",
            f"{key}.kwargs",
        ) from None


def _is_batch(value: Any, axes: int, dtype: torch.dtype) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.ndim == axes and len(value) == _TRIAL_BATCH and value.dtype == dtype


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} {list(value.shape)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    return "None" if value is None else f"a {type(value).__name__}"
