"""Demonstrations in the form that a policy learns from."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from ppo import arrays
from ppo.arrays import Array
from ppo.errors import ConfigError, PPOError, warn
from ppo.policy.policy import Policy
from ppo.pretraining.checks import checked_array, chunks
from ppo.pretraining.minari_format import read_minari
from ppo.pretraining.npz_format import Steps, read_npz
from ppo.spaces.kinds import Space, choices, is_text
from ppo.spaces.layout import array_name, is_below
from ppo.spaces.mask_format import MASK_KEY


@dataclass
class Demonstrations:
    """The steps of some episodes, one after another. Each frame is kept once, on the CPU."""

    frames: Array  # [step, ...]: the parts that acting reads, as `Policy.to_frames` gives them
    actions: torch.Tensor  # [step, ...]: raw
    masks: torch.Tensor | None  # [step, entry] bools
    episodes: list[range]  # the steps of each

    def __post_init__(self) -> None:
        starts = torch.tensor([episode.start for episode in self.episodes])
        lengths = torch.tensor([len(episode) for episode in self.episodes])
        self.first_steps = starts.repeat_interleave(lengths)  # [step]: where its episode began

    def __len__(self) -> int:
        return len(self.actions)

    def states(self, steps: torch.Tensor, policy: Policy) -> Array:
        """Return the states at `steps` as acting would make them, [step, frame, ...]."""
        wanted = steps[:, None] + torch.arange(1 - policy.markov_length, 1)
        first = self.first_steps[steps, None]
        stack = self.frames[wanted.maximum(first)]
        if (padding := policy.padding_for(stack)) is not None:
            stack[wanted < first] = padding[wanted < first]
        return policy.to_states(stack).to(policy.network.device)


def load_demonstrations(policy: Policy) -> Demonstrations | None:
    """Read and check the policy's `pretrain.data`, if it has any."""
    if (source := policy.config.pretrain.data) is None:
        return None
    is_path = os.path.isabs(source) or os.path.exists(source) or source.endswith(".npz")
    is_npz = is_path and not os.path.isdir(source)
    try:
        return _convert(read_npz(Path(source)) if is_npz else read_minari(source), policy)
    except PPOError as error:
        raise ConfigError(f"{source}: {error}", "pretrain.data") from None


def _convert(steps: Steps, policy: Policy) -> Demonstrations:
    lengths = [len(a) for name, a in steps.items() if is_below(name, "actions") and a.ndim]
    if (count := next(iter(lengths), 0)) == 0:
        raise ConfigError("actions has no rows")
    layout = policy.decode.layout
    actions = {
        part: checked_array(steps, array_name("actions", part), space, count, is_action=True)
        for part, space in layout.parts.items()
    }
    frames = _frames(steps, policy, count)
    if count > 1 and all(x.amax(0).equal(x.amin(0)) for x in arrays.named(frames).values()):
        warn(
            "The observations of pretrain.data never change. If the env reuses one array, copy it "
            "at each step as you record."
        )
    masks = _masks(steps, policy, count)
    if masks is not None:
        _require_legal(actions, masks, policy)
    tensors = {part: torch.from_numpy(array.astype(np.float64)) for part, array in actions.items()}
    return Demonstrations(
        frames,
        policy.decode.encode(layout.pack(tensors)),
        None if masks is None else torch.from_numpy(masks),
        _episodes(steps, policy, count),
    )


def _observations(steps: Steps, policy: Policy, part: str, count: int) -> Any:
    name, space = array_name("observations", part), policy.layout.parts[part]
    return checked_array(steps, name, space, count, is_action=False)


def _frames(steps: Steps, policy: Policy, count: int) -> Array:
    """Convert the observations a chunk at a time, since resizing widens an image's bytes."""
    given = {part: _observations(steps, policy, part, count) for part in policy.needed_parts}
    frames = policy.layout.pack({p: policy.preprocessor.parts[p].blank(count) for p in given})
    for rows in chunks(count, sum(array[0].size for array in given.values())):
        batch = {p: _as_space(array[rows], policy.layout.parts[p]) for p, array in given.items()}
        frames[rows] = policy.to_frames(policy.layout.pack(batch))
    return frames


def _as_space(array: Any, space: Space) -> Any:
    return array.tolist() if is_text(space) else array.astype(space.dtype, copy=False)


def _masks(steps: Steps, policy: Policy, count: int) -> Any:
    """Return the masks, [step, entry], if the env has some and the demonstrations hold them."""
    env, form = policy.config.env, policy.mask_format
    if env.action_mask == "observation":
        parts = [part for part in policy.layout.parts if is_below(part, MASK_KEY)]
        if all(array_name("observations", part) in steps for part in parts):
            given = [_observations(steps, policy, part, count).reshape(count, -1) for part in parts]
            return np.concatenate(given, axis=1) != 0
    if not env.is_masked or "action_masks" not in steps:
        return None
    space = spaces.MultiBinary(form.size)
    return checked_array(steps, "action_masks", space, count, is_action=False) != 0


def _require_legal(actions: dict[str, Any], masks: Any, policy: Policy) -> None:
    """Raise a ConfigError about a demonstrated action that its mask forbids."""
    offset, rows = 0, np.arange(len(masks))
    for part, space in policy.decode.layout.parts.items():
        for column, (start, size) in enumerate(choices(space)):
            chosen = actions[part].reshape(len(masks), -1)[:, column].astype(np.int64)
            if not (legal := masks[rows, offset + chosen - start]).all():
                row, name = int(legal.argmin()), array_name("actions", part)
                raise ConfigError(f"{name}, row {row}, holds {chosen[row]}, which its mask forbids")
            offset += size


def _episodes(steps: Steps, policy: Policy, count: int) -> list[range]:
    """Split the steps after each one that is terminated or truncated."""
    flags = [n for n in steps if is_below(n, "terminated") or is_below(n, "truncated")]
    has_past = policy.markov_length > 1 or policy.network.memory is not None
    if has_past and not flags:
        warn(
            "pretrain.data has no array named terminated or truncated, so it is read as one "
            "episode. If it holds several, the policy sees the end of each as the next one's past."
        )
    ended = np.arange(count) == count - 1
    for name in flags:
        ended |= checked_array(steps, name, spaces.MultiBinary(1), count, False)[:, 0] != 0
    ends = (np.flatnonzero(ended) + 1).tolist()
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def fit_normalizer(policy: Policy, data: Demonstrations) -> None:
    """Fit the normaliser to the demonstrations, unless it has come with a trained policy."""
    for name, frames in arrays.named(data.frames).items():
        normalizer = policy.part_normalizers.get(name)
        if normalizer is None or normalizer.count > 0:
            continue
        for rows in chunks(len(frames), frames[0].numel()):
            normalizer.update(frames[rows].to(normalizer.mean.device))
        # What the teacher never varied would otherwise be clipped as soon as it moves at all.
        is_constant = frames.amax(0) == frames.amin(0)
        normalizer.variance.masked_fill_(is_constant.to(normalizer.mean.device), 1)
        normalizer.fit_epsilon()
