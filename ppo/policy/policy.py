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
from ppo.policy.acting import Past, acting_step
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import ObservationNormalizer, PartNormalizers
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.bounds import bound_limit
from ppo.spaces.byte_watch import ByteWatch
from ppo.spaces.images import channels_first
from ppo.spaces.layout import Layout
from ppo.spaces.mask_format import MaskFormat
from ppo.spaces.part_preprocessors import Symbols, Tokens
from ppo.spaces.vocabulary import Vocabulary
from ppo.system.readback import unless_finite


class Policy(nn.Module):
    """Maps raw observations to env actions.

    It holds all that lies between them: encoding, frame stacking, normalisation, the network with
    its memory, and the action bounds. Every use of it goes `to_frames`, `acting_step`, `decode`.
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
        any_scale = not spec.config.network.is_first_revision
        self.part_normalizers = {
            name: ObservationNormalizer(shape, self.preprocessor.parts[name].dtype, any_scale)
            for name, shape in spec.normalized_parts.items()
        }
        if spec.config.ppo.normalize_observations:
            if self.preprocessor.layout.nested:
                self.normalizer = PartNormalizers(self.part_normalizers)
            else:
                self.normalizer = self.part_normalizers[""]
        squash = spec.config.ppo.distribution == "squashed"
        self.decode = ActionDecoder(spec.action_space, squash, bound_limit(spec.config))
        self.mask_format = MaskFormat(spec.action_space)
        self.layout = Layout(spec.observation_space)
        self.byte_watch: ByteWatch | None = None  # set while a new run's byte images are in doubt
        # What each critic's rewards were divided by, with "" for the env's own reward. A name that
        # is missing means 1, and None that the scales are unknown.
        self.reward_scales: dict[str, float] | None = {}
        self._warned_of_mask = False
        self.reset()
        self.eval()

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The tokens that the policy knows; None if the observations hold no text."""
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
        unchanged = self.network.spec.frame_space is self.observation_space
        return plain and unchanged and self.byte_watch is None

    def reset(self, envs: Any = None) -> None:
        """Clear the stacked frames and the memory of all envs, or of `envs` (indices or a mask)."""
        if envs is None:
            self._past: Past | None = None
            self._num_envs = 0
            self._started: torch.Tensor | None = None
        elif self._past is not None:
            if self._started is None:
                self._started = torch.zeros(self._num_envs, dtype=torch.bool)
            if (chosen := torch.as_tensor(envs).cpu()).numel():
                self._started[chosen] = True

    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """Return the env action for one raw observation, or a batch of actions for a batch.

        Call it once per step, and `reset` between episodes. `mask` marks the legal actions; one
        that is part of the observation is found there. Keys that only the critic reads may be
        left out.
        """
        batch, single = self._layout_of(observation).batch(observation)
        masks = self._masks(mask, batch, single)
        actions = self.act_on_batch(batch, masks, deterministic)
        layout = self.decode.layout
        return layout.members(actions)[0] if single else layout.nested_batch(actions)

    def act_on_batch(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """Act on packed arrays and checked masks, as a backend gives and takes them."""
        return arrays.to_numpy(self._act(self.needed_frames(batch), masks, deterministic))

    def act_on_device(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """Act as `act_on_batch` does, but keep the frames and the actions beside the network."""
        return self._act(self.needed_frames(batch, self.network.device), masks, deterministic)

    @torch.no_grad()
    def _act(self, frames: Array, masks: Array, deterministic: bool) -> Array:
        device = self.network.device
        past, started = self._past_for(frames)
        distribution, _, _, self._past = acting_step(
            self.network,
            lambda stack: self.to_states(stack).to(device),
            frames,
            started,
            None if masks is None else arrays.to_device(masks, device),
            past,
        )
        self._num_envs, self._started = len(frames), None
        actions = distribution.mode if deterministic else distribution.sample()
        require_finite_in_acting("log-probability", distribution.log_prob(actions))
        return self.decode(actions)

    def needed_frames(self, batch: Array, device: torch.device | str = "cpu") -> Array:
        """Return the frames of the parts that acting reads, on `device` and checked for NaN."""
        if self.layout.nested:
            batch = self.layout.pack({name: batch[name] for name in self.needed_parts})
        frames = self.to_frames(batch).to(device)
        require_finite_in_acting("observation", frames)
        return frames

    def to_frames(self, observations: Array) -> Array:
        """Copy packed observations into tensors, grayed and resized as configured."""
        stored = self.preprocessor.store(observations)
        if self.byte_watch is not None:
            self.byte_watch.see(stored)
        return self.network.spec.image_transform(stored)

    def to_states(self, stack: Array) -> Array:
        """Normalise raw frames, [env, frame, ...], into the states that the network takes."""
        if (normalizer := self.normalizer) is not None:
            stack = normalizer.forward(stack)
        return arrays.each(_single_precision, stack)

    def picture_of(self, states: Array) -> dict[str, Any]:
        """Return the first env's state for `draw_inputs`: by part, an array or a text per frame.

        Images have their channels last.
        """
        shown = {}
        for name, stored in arrays.named(states[0].cpu()).items():
            part = self.preprocessor.parts[name]
            if isinstance(part, Tokens):
                shown[name] = [part.read(frame) for frame in stored]
                continue
            # A channel for each symbol would be too many to look at.
            frames = stored.float() if isinstance(part, Symbols) else part.encode(stored)
            first = channels_first(part.stored_shape, self.config.network)
            if part.image is not None:
                first = part.image.channels_first
            shown[name] = frames.movedim(-3, -1) if first and frames.ndim > 3 else frames
        return shown

    def fork(self) -> Self:
        """Return a policy that shares the weights and the normaliser, but has its own past."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def _past_for(self, frames: Array) -> tuple[Past, torch.Tensor | None]:
        """Return the past that goes with these frames, and which envs have started an episode."""
        count, memory = len(frames), self.network.memory
        if self.markov_length == 1 and memory is None:
            return Past(None, None), None
        if self._past is None:
            return self.blank_past(frames), arrays.per_env(frames, True)
        if count != self._num_envs:
            raise ValueError(
                f"got {count} observations, but the policy remembers the past of "
                f"{self._num_envs} envs. Call reset() first"
            )
        return self._past, self._started

    def blank_past(self, frames: Array) -> Past:
        """Return the past of envs that show these frames and have none yet."""
        count, length = len(frames), self.markov_length
        stack = memory = None
        if length > 1:
            stack = arrays.each(lambda part: part.new_zeros(count, length, *part.shape[1:]), frames)
        if self.network.memory is not None:
            memory = torch.zeros(count, self.network.memory.size, device=self.network.device)
        return Past(stack, memory)

    def _layout_of(self, observation: Any) -> Layout:
        """Return the observations' layout, less the keys that are both missing and not needed."""
        example = observation[0] if isinstance(observation, list) and observation else observation
        if not self.layout.nested or not isinstance(example, Mapping):
            return self.layout
        needed = self.needed_parts
        parts = self.layout.parts
        kept = {n: s for n, s in parts.items() if n in needed or self.layout.holds(example, n)}
        return self.layout if len(kept) == len(parts) else Layout(self.layout.join_spaces(kept))

    def _masks(self, mask: Any, batch: Array, single: bool) -> Array:
        """Return the checked masks, [env, entry], from `mask` or the observations; or None."""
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


def require_finite_in_acting(name: str, values: Array) -> None:
    def report() -> None:
        if error := nan_error({name: values}, during="acting"):
            raise error

    unless_finite(report, values)


def _single_precision(frames: torch.Tensor) -> torch.Tensor:
    return frames.float() if frames.dtype == torch.float64 else frames
