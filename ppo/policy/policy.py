"""The whole policy: from a raw observation to an env action."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.diagnostics.nan_report import nan_error
from ppo.errors import warn
from ppo.policy.markov import push_frame, start_stack
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import ObservationNormalizer, PartNormalizers
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.kinds import is_normalizable
from ppo.spaces.layout import Layout
from ppo.spaces.mask_format import MaskFormat
from ppo.spaces.part_preprocessors import Symbols, Tokens
from ppo.spaces.vocabulary import Vocabulary


class Policy(nn.Module):
    """Encoding, frame stacking, normalisation, the network with its memory, and the action bounds.

    Training, evaluation and `load_policy` all go observation -> `to_frames` -> stack ->
    `to_states` -> network -> `decode`.
    """

    def __init__(self, network: ActorCritic) -> None:
        super().__init__()
        spec = network.spec
        self.config = spec.config
        self.observation_space, self.action_space = spec.observation_space, spec.action_space
        self.markov_length = spec.config.env.markov_length
        self.action_repeat = spec.config.env.action_repeat
        self.preprocessor = spec.preprocessor
        self.network = network
        self.normalizer: ObservationNormalizer | PartNormalizers | None = None
        if spec.config.ppo.normalize_observations:
            parts = self.preprocessor.layout.parts
            shapes = {name: s.shape or () for name, s in parts.items() if is_normalizable(s)}
            nested = self.preprocessor.layout.nested
            self.normalizer = (
                PartNormalizers(shapes) if nested else ObservationNormalizer(shapes[""])
            )
        self.decode = ActionDecoder(spec.action_space, spec.config.ppo.distribution == "squashed")
        self.mask_format = MaskFormat(spec.action_space)
        self.layout = Layout(spec.observation_space)
        self._warned_of_mask = False
        self.reset()
        self.eval()

    @property
    def vocabulary(self) -> Vocabulary | None:
        """None if the observations hold no text."""
        parts = self.preprocessor.parts.values()
        return next((part.vocabulary for part in parts if isinstance(part, Tokens)), None)

    @property
    def needed_parts(self) -> list[str]:
        """The parts of an observation that acting reads."""
        if self.network.has_own_forward:
            return list(self.layout.parts)
        return self.network.spec.parts_seen_by("policy")

    @property
    def takes_as_is(self) -> bool:
        """Whether `to_frames` does no more than copy one array."""
        part = self.preprocessor.parts.get("")
        plain = part is not None and not isinstance(part, Symbols | Tokens)
        return plain and self.network.spec.frame_space is self.observation_space

    def reset(self, envs: Any = None) -> None:
        """Clear the stacked frames and the memory of all envs, or of `envs` (indices or a mask)."""
        if envs is None:
            self._stack: Array = None
            self._memory: torch.Tensor | None = None
            self._started: torch.Tensor | None = None
        elif self._stack is not None:
            if self._started is None:
                self._started = torch.zeros(len(self._stack), dtype=torch.bool)
            if (chosen := torch.as_tensor(envs).cpu()).numel():
                self._started[chosen] = True

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The env action for one raw observation, or a batch of actions for a batch.

        Call it once per step, and `reset` between episodes. `mask` marks the legal actions; one
        that is part of the observation is found there. Keys that only the critic reads may be
        left out.
        """
        batch, single = self._layout_of(observation).batch(observation)
        masks = self._masks(mask, batch, single)
        actions = self.act_on_batch(batch, masks, deterministic)
        layout = self.decode.layout
        return layout.members(actions)[0] if single else layout.nested_batch(actions)

    @torch.no_grad()
    def act_on_batch(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """`act` on packed arrays and checked masks, as a backend gives and takes them."""
        if self.layout.nested:
            batch = self.layout.pack({name: batch[name] for name in self.needed_parts})
        frames, device = self.to_frames(batch).cpu(), self.network.device
        if error := nan_error({"observation": frames}, during="acting"):
            raise error
        states = self._observe(frames).to(device)
        legal = None if masks is None else arrays.to_device(masks, device)
        distribution, self._memory = self.network.decide(states, legal, self._memory)
        actions = distribution.mode if deterministic else distribution.sample()
        if error := nan_error({"log-probability": distribution.log_prob(actions)}, during="acting"):
            raise error
        return arrays.to_numpy(self.decode(actions))

    def to_frames(self, observations: Array) -> Array:
        """Packed observations as tensors of our own, grayed and resized as configured."""
        return self.network.spec.image_transform(self.preprocessor.store(observations))

    def to_states(self, stack: Array) -> Array:
        """[env, frame, ...] of raw frames to what a rollout stores and the network takes."""
        if self.normalizer is not None:
            stack = self.normalizer.forward(stack)
        return arrays.each(_single_precision, stack)

    def picture_of(self, states: Array) -> dict[str, Any]:
        """The first env's inputs for `draw_inputs`: by part, an array or a text per frame."""
        shown = {}
        for name, stored in arrays.named(states[0].cpu()).items():
            part = self.preprocessor.parts[name]
            if isinstance(part, Tokens):
                shown[name] = [part.read(frame) for frame in stored]
            else:  # a channel for each symbol would be too many to look at
                shown[name] = stored.float() if isinstance(part, Symbols) else part.encode(stored)
        return shown

    def fork(self) -> Self:
        """The same weights and normaliser, with stacked frames and a memory of its own."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def _observe(self, frames: Array) -> Array:
        """Add one step's frames to this policy's own past, and return the states."""
        memory, device = self.network.memory, self.network.device
        if self._stack is None or (self.markov_length == 1 and memory is None):
            self._stack = start_stack(frames, self.markov_length)
            if memory is not None:
                self._memory = torch.zeros(len(frames), memory.size, device=device)
        elif len(frames) != len(self._stack):
            raise ValueError(
                f"got {len(frames)} observations, but the policy remembers the past of "
                f"{len(self._stack)} envs. Call reset() first"
            )
        else:
            self._stack = push_frame(self._stack, frames, self._started)
            if self._memory is not None and self._started is not None:
                self._memory = self._memory * ~self._started[:, None].to(device)
        self._started = None
        return self.to_states(self._stack)

    def _layout_of(self, observation: Any) -> Layout:
        """The observation space, less the keys that are both missing and not needed."""
        example = observation[0] if isinstance(observation, list) and observation else observation
        if not self.layout.nested or not isinstance(example, Mapping):
            return self.layout
        needed = self.needed_parts
        parts = self.layout.parts
        kept = {n: s for n, s in parts.items() if n in needed or self.layout.holds(example, n)}
        return self.layout if len(kept) == len(parts) else Layout(self.layout.join_spaces(kept))

    def _masks(self, mask: Any, batch: Array, single: bool) -> Array:
        source, form = self.config.env.action_mask, self.mask_format
        if mask is None and source == "observation":
            mask, single = form.in_observations(batch), False
        if mask is None:
            if self.config.env.is_masked and not self._warned_of_mask:
                self._warned_of_mask = True
                warn(
                    "This policy was trained with action masks, but act() got none, so it may "
                    "choose an illegal action. Pass mask=..."
                )
            return None
        if not form.size:
            message = f"a mask needs Discrete or MultiDiscrete actions, not {self.action_space}"
            raise ValueError(message)
        try:
            masks = form.row(mask)[None] if single else form.rows(mask, len(batch))
        except ValueError as error:
            raise ValueError(f"the mask does not fit: {error}") from None
        if (empty := form.allows_nothing(masks)).any():
            raise ValueError(f"the mask of env {empty.tolist().index(True)} allows no action")
        return masks


def _single_precision(frames: torch.Tensor) -> torch.Tensor:
    return frames.float() if frames.dtype == torch.float64 else frames
