"""The whole policy: from a raw observation to an env action."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ppo import arrays
from ppo.arrays import Array
from ppo.diagnostics.nan_report import nan_error
from ppo.errors import ConfigError, PPOError, did_you_mean, warn
from ppo.policy.acting import Past, acting_step, clear_memory, push_frame, widen_past
from ppo.policy.distributions import Distribution, parts_of
from ppo.policy.memory import RecurrentState
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import FrameNormalizers, ObservationNormalizer, PartNormalizers
from ppo.policy.probabilities import probability_table
from ppo.policy.seat_view import STATE_KEY
from ppo.policy.spec import NetworkSpec
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.bounds import bound_limit
from ppo.spaces.byte_watch import ByteWatch
from ppo.spaces.images import channels_first
from ppo.spaces.layout import Layout
from ppo.spaces.mask_format import MaskFormat
from ppo.spaces.part_preprocessors import Symbols, Tokens
from ppo.spaces.vocabulary import Vocabulary
from ppo.system.readback import unless_finite
from ppo.system.seeding import preserved_torch_randomness


class Players(dict[str, "Policy"]):
    """The policies of one run in a game, by name. It is no plain dict, which a run would save."""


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
        self.seat = spec.seat
        # In a game: all policies of the run by name, this one included, and whom this one acts for.
        self.players: Players = Players()
        self._identity: int | None = None
        self.normalizer: ObservationNormalizer | PartNormalizers | None = None
        self.part_normalizers = {name: _normalizer(spec, name) for name in spec.normalized_parts}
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
        # The parts that `value` reads, and whether it needs a past that acting alone does not keep.
        self._value_parts = list(dict.fromkeys([*self.needed_parts, *spec.parts_seen_by("value")]))
        own_frames = self.markov_length > 1 and self._value_parts != self.needed_parts
        own_memory = network.memory is not None and network.value_body is not None
        acting_runs_critic = network.has_own_forward and self._value_parts == self.needed_parts
        self._critic_has_own_past = (own_frames or own_memory) and not acting_runs_critic
        self._follows_critic = False  # it slows `act` down, so only a call of `value` turns it on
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
        seen = self.network.spec.parts_seen_by("policy")
        if not self.network.has_own_forward:
            return seen
        if self.seat is None:
            return list(self.layout.parts)
        return [name for name in self.layout.parts if name in seen or not self.seat.is_state(name)]

    @property
    def player(self) -> str | None:
        """The policy's name if its run has several, and else None."""
        return self.seat.name if self.seat is not None and len(self.players) > 1 else None

    @property
    def all_policies(self) -> list["Policy"]:
        """Every policy of the run: the `players` of a game, or else this one alone."""
        return list(self.players.values()) or [self]

    def playing(self, player: str | None) -> "Policy":
        """Return the run's policy for one agent of a game, with a past of its own.

        `player` is the agent's id or its policy's name. With None, the run must have one policy.
        """
        if player is None and len(self.players) < 2:
            return self.fork()
        if self.seat is None:
            raise ConfigError(f"the player is {player!r}, but this run's env has a single agent")
        seats = {name: policy.seat for name, policy in self.players.items() if policy.seat}
        for name, seat in seats.items():
            if str(player) in seat.agents:
                twin = self.players[name].fork()
                twin._identity = seat.agents.index(str(player))
                return twin
        if player is not None and player in self.players:
            return self.players[player].fork()
        agents = ", ".join(agent for seat in seats.values() for agent in seat.agents)
        problem = "several policies" if player is None else f"no player {player!r}"
        raise ConfigError(f"this run has {problem}. Choose with player= or --player: {agents}")

    @property
    def identity(self) -> int:
        """The place in `seat.agents` of the agent that it acts for. It warns if that is a guess."""
        if self._identity is None:
            self._identity = 0
            if self.seat is not None and self.seat.knows_identity:
                first, *others = self.seat.agents
                warn(
                    f"This policy is told which agent it plays, and acts as {first}. For "
                    f"{', '.join(others)}, or to accept that, give player= or --player."
                )
        return self._identity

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
            # [env]: whether the critic has seen every step of the episode. None: in no env.
            self._critic_saw_all: torch.Tensor | None = None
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
        batch, single = self._packed(observation)
        masks = self._masks(mask, batch, single, "act")
        if self._follows_critic and not self._lacking_for_value(batch):
            frames = self._value_frames(batch)
            actions = arrays.to_numpy(self._act(frames, masks, deterministic, critic=True))
        else:
            actions = self.act_on_batch(batch, masks, deterministic)
        layout = self.decode.layout
        return layout.members(actions)[0] if single else layout.nested_batch(actions)

    # Questions about the observation that `act` would get next. None of them advances the stacked
    # frames or the memory, or uses up random numbers.

    @torch.no_grad()
    def value(self, observation: Any, critic: str | None = None) -> Any:
        """Return the discounted return that the critic expects, in the env's own reward units.

        That is a float for one raw observation, and an array for a batch. `critic` names one of
        `ppo.critics`, to ask about that stream instead.
        """
        scale = self._reward_scale(critic)
        batch, single = self._packed(observation)
        if lacking := self._lacking_for_value(batch):
            raise ConfigError(
                f"value() needs the parts that the critic reads: {', '.join(lacking)}"
            )
        frames, self._follows_critic = self._value_frames(batch), self._critic_has_own_past
        past, started = self._past_for(frames, critic=True)
        if self._critic_has_own_past and not self._critic_knows(len(frames), started).all():
            raise PPOError(
                "value() needs the critic to have seen the whole episode. It follows act() from "
                "the first call of value() on, while the observations have all its parts. Call "
                "reset(), and ask from an episode's first step."
            )
        states = self._states_on_device(
            push_frame(past.stack, frames, started, self.padding_for(frames))
        )
        memory = clear_memory(past.memory, started)
        with preserved_torch_randomness():  # a custom network may draw
            recall = None if memory is None else RecurrentState(memory)
            output = self.network.checked_output(states, None, recall)
        scaled = output.value if critic is None else output.critic_values[critic]
        require_finite_in_acting("value", scaled)
        values = arrays.to_numpy(scaled) * scale
        return float(values[0]) if single else values

    def probabilities(self, observation: Any, mask: Any = None) -> Any:
        """Return the probabilities of the actions, as arrays that are nested like the action.

        A Discrete action gives [value], a MultiDiscrete one [*shape, value], padded with zeros,
        and a MultiBinary one the probability of a 1 for each bit. A batch adds a first axis.
        """
        layout = self.decode.layout
        if any(isinstance(space, spaces.Box) for space in layout.parts.values()):
            raise ConfigError(
                f"probabilities() needs discrete actions, but {self.action_space} has a density. "
                "Use distribution(observation)"
            )
        distribution, single = self._next_distribution(observation, mask, "probabilities")
        parts, tables = parts_of(distribution), {}
        for name, space in layout.parts.items():
            table = probability_table(parts.get(name, distribution), space)
            tables[name] = table[0] if single else table
        return layout.join(tables)

    def distribution(self, observation: Any, mask: Any = None) -> Distribution:
        """Return the distribution that `act` would draw from, for any action space.

        It is over raw actions, before any scaling to a Box's bounds, and always has a batch axis.
        """
        distribution, _ = self._next_distribution(observation, mask, "distribution")
        for part in parts_of(distribution).values():
            # A std is one of the network's own tensors, which further training would change.
            tensors = {k: v for k, v in vars(part).items() if isinstance(v, torch.Tensor)}
            vars(part).update({name: tensor.detach().clone() for name, tensor in tensors.items()})
        return distribution

    def act_on_batch(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """Act on packed arrays and checked masks, as a backend gives and takes them."""
        return arrays.to_numpy(self._act(self.needed_frames(batch), masks, deterministic))

    def act_on_device(self, batch: Array, masks: Array, deterministic: bool) -> Array:
        """Act as `act_on_batch` does, but keep the frames and the actions beside the network."""
        return self._act(self.needed_frames(batch, self.network.device), masks, deterministic)

    @torch.no_grad()
    def _act(self, frames: Array, masks: Array, deterministic: bool, critic: bool = False) -> Array:
        """Return env actions, and advance the past. With `critic`, advance the critic's too."""
        past, started = self._past_for(frames, critic)
        distribution, self._past = self._step(frames, started, masks, past, critic)
        self._critic_saw_all = self._critic_knows(len(frames), started) if critic else None
        self._num_envs, self._started = len(frames), None
        actions = distribution.mode if deterministic else distribution.sample()
        require_finite_in_acting("log-probability", distribution.log_prob(actions))
        return self.decode(actions)

    @torch.no_grad()
    def _next_distribution(
        self, observation: Any, mask: Any, caller: str
    ) -> tuple[Distribution, bool]:
        """Return the distribution of the next step, and whether it is for one observation."""
        batch, single = self._packed(observation)
        masks, frames = self._masks(mask, batch, single, caller), self.needed_frames(batch)
        past, started = self._past_for(frames)
        with preserved_torch_randomness():  # a custom network may draw
            distribution, _ = self._step(frames, started, masks, past)
        require_finite_in_acting("log-probability", distribution.log_prob(distribution.mode))
        return distribution, single

    def _step(
        self,
        frames: Array,
        started: torch.Tensor | None,
        masks: Array,
        past: Past,
        critic: bool = False,
    ) -> tuple[Distribution, Past]:
        """Return the distribution of one step, and the past after it."""
        if masks is not None:
            masks = arrays.to_device(masks, self.network.device)
        # Without a memory, the critic's past is only frames, and it need not run.
        critic = critic and past.memory is not None
        padding = self.padding_for(frames)
        step = acting_step(
            self.network, self._states_on_device, frames, started, masks, past, critic, padding
        )
        return step.distribution, step.past

    def _states_on_device(self, stack: Array) -> Array:
        return self.to_states(stack).to(self.network.device)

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

    def padding_for(self, frames: Array) -> Array:
        """Return the frames that stand in for an episode's missing past; None for its first one."""
        kind = self.config.env.markov_padding
        if kind == "first":
            return None
        padding = dict(arrays.named(frames))
        for name, part in padding.items():
            if kind == "mean" and name in self.part_normalizers:
                mean = self.part_normalizers[name].mean
                newest = mean[-1] if self.config.ppo.normalize_each_frame else mean
                padding[name] = newest.to(part).expand_as(part)
            elif isinstance(self.layout.parts[name], spaces.Box):
                padding[name] = torch.zeros_like(part)
        return self.layout.pack(padding)

    def learning_normalizer(self) -> ObservationNormalizer | PartNormalizers | None:
        """Return the normaliser of the parts that `handover.freeze_normalizer` leaves to learn."""
        if not self.config.handover.freeze_normalizer:
            return self.normalizer
        seen = self.network.spec.parts_seen_by("policy")
        others = {name: each for name, each in self.part_normalizers.items() if name not in seen}
        return PartNormalizers(others) if others else None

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

    def _past_for(self, frames: Array, critic: bool = False) -> tuple[Past, torch.Tensor | None]:
        """Return the past that goes with these frames, and which envs have started an episode.

        With `critic`, it has room for the critic's past, even if the last step kept none.
        """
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
        if critic and self._critic_has_own_past and self._critic_saw_all is None:
            return widen_past(self._past, self.blank_past(frames)), self._started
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

    def _lacking_for_value(self, batch: Array) -> list[str]:
        """Name the parts that `value` reads, and that packed observations leave out."""
        given = arrays.named(batch)
        return [name for name in self._value_parts if name not in given]

    def _value_frames(self, batch: Array) -> Array:
        """Return the frames that `value` reads. Only those that acting needs must be finite."""
        given, pack = arrays.named(batch), self.layout.pack
        frames = self.to_frames(pack({name: given[name] for name in self._value_parts})).cpu()
        parts = arrays.named(frames)
        require_finite_in_acting("observation", pack({n: parts[n] for n in self.needed_parts}))
        return frames

    def _critic_knows(self, count: int, started: torch.Tensor | None) -> torch.Tensor:
        """Return, for each of `count` envs, whether the critic has seen its episode so far."""
        known = self._critic_saw_all
        if known is None:
            known = torch.zeros(count, dtype=torch.bool)
        return known if started is None else known | started

    def _reward_scale(self, critic: str | None) -> float:
        """Return the factor from a critic's values to the units of its rewards."""
        names = list(self.config.ppo.critics)
        if critic is not None and critic not in names:
            hint = did_you_mean(str(critic), names) or f" It has: {', '.join(names) or 'none'}."
            raise ConfigError(f"this policy's ppo.critics has no {critic!r}.{hint}")
        if self.reward_scales is None:
            raise PPOError(
                "value() needs the scale of the rewards, which this checkpoint of an older ppo "
                "does not hold. Load the run's `last` checkpoint instead."
            )
        return self.reward_scales.get(critic or "", 1.0)

    def _packed(self, observation: Any) -> tuple[Array, bool]:
        """Check and pack a user's observations. Returns the batch, and whether it was one."""
        if self.seat is None:
            return _given_layout(self.layout, observation, self.needed_parts).batch(observation)
        own, state = self.seat.split(observation)
        needed = [n for n, whole in self.seat.names_in_whole.items() if whole in self.needed_parts]
        batch, single = _given_layout(self.seat.own_layout, own, needed).batch(own)
        if state is None and any(map(self.seat.is_state, self.needed_parts)):
            raise ConfigError(f"this policy reads {STATE_KEY}, so its observation needs that key")
        identities = np.full(len(batch), self.identity)
        return self.seat.extend(arrays.to_numpy(batch), identities, state), single

    def _masks(self, mask: Any, batch: Array, single: bool, caller: str) -> Array:
        """Return the checked masks, [env, entry], from `mask` or the observations; or None."""
        source, form = self.config.env.action_mask, self.mask_format
        if mask is None and source == "observation":
            mask, single = form.in_observations(batch), False
        if mask is None:
            if self.config.env.is_masked and not self._warned_of_mask:
                self._warned_of_mask = True
                warn(
                    f"This policy was trained with action masks, but {caller}() got none, so it "
                    "may choose an illegal action. Pass mask=..."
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


def _given_layout(layout: Layout, observation: Any, needed: list[str]) -> Layout:
    """Return the observations' layout, less the keys that are both missing and not needed."""
    example = observation[0] if isinstance(observation, list) and observation else observation
    if not layout.nested or not isinstance(example, Mapping):
        return layout
    kept = {n: s for n, s in layout.parts.items() if n in needed or layout.holds(example, n)}
    return layout if len(kept) == len(layout.parts) else Layout(layout.join_spaces(kept))


def require_finite_in_acting(name: str, values: Array) -> None:
    def report() -> None:
        if error := nan_error({name: values}, during="acting"):
            raise error

    unless_finite(report, values)


def _normalizer(spec: NetworkSpec, part: str) -> ObservationNormalizer:
    ppo, shape, kind = spec.config.ppo, spec.normalized_parts[part], ObservationNormalizer
    if ppo.normalize_each_frame:
        shape, kind = (spec.config.env.markov_length, *shape), FrameNormalizers
    dtype = spec.preprocessor.parts[part].dtype
    any_scale = not spec.config.network.is_first_revision
    return kind(shape, dtype, any_scale, ppo.observation_clip, ppo.observation_epsilon)


def _single_precision(frames: torch.Tensor) -> torch.Tensor:
    return frames.float() if frames.dtype == torch.float64 else frames
