"""A finished rollout."""

import copy
import math
from dataclasses import dataclass, field, fields, replace
from typing import Self

import torch

from ppo import arrays
from ppo.arrays import Array
from ppo.policy.network import ActorCritic
from ppo.rollout.scorer import Scorer, Scores


class Infos(dict[str, torch.Tensor]):
    """The values from `info`, by key. It says what to do about a key that it lacks."""

    def __missing__(self, key: str) -> torch.Tensor:
        raise KeyError(f"{key} is not kept. Add it to env.info_keys; kept are {list(self)}")


@dataclass
class RewardStream:
    """One of `ppo.critics` over a rollout. All but `raw_rewards` are in the scale of its head."""

    # [time + 1, env]: the head's value of each state of the rollout's `timeline`.
    timeline: torch.Tensor
    # [time, env]: its value of each of the rollout's `next_states`.
    next_values: torch.Tensor

    # `PPO.estimate` sets these four, before it calls `compute_advantages`. Each is [time, env].
    raw_rewards: torch.Tensor = field(init=False, repr=False)
    rewards: torch.Tensor = field(init=False, repr=False)
    advantages: torch.Tensor = field(init=False, repr=False)
    returns: torch.Tensor = field(init=False, repr=False)

    @property
    def values(self) -> torch.Tensor:
        """The head's value of each of the rollout's `states`, [time, env]."""
        return self.timeline[:-1]


@dataclass
class Rollout:
    """The steps that one iteration has collected. The next rollout reuses the tensors' memory.

    For Dict and Tuple observations, the observations and states are ArrayDicts of such tensors.
    In a game, the env axis runs over seats, and the time axis over each seat's own turns.
    """

    # [time, env, ...]: as the envs gave them, but grayed, resized and tokenised as configured.
    observations: Array
    # [time + 1, env, frame, ...]: the states, and the one that follows the last step.
    timeline: Array
    # [time, env] for a Discrete space, otherwise [time, env, size]: raw samples, before scaling
    # and clipping.
    actions: torch.Tensor
    # [time, env]: the envs' rewards, until `PPO.estimate` replaces them by those to learn from.
    rewards: torch.Tensor
    # [time, env] bools: the task itself ended, so no more reward can follow.
    terminated: torch.Tensor
    # [time, env] bools: the episode was cut off, as by a time limit.
    truncated: torch.Tensor
    # [time, env] bools: False where a step is no transition, because its env only reset or crashed,
    # or because it only fills up the column of a seat that had fewer turns.
    valid: torch.Tensor
    # [time, env]: each env's own count of steps, from 1.
    steps: torch.Tensor
    # [ended, frame, ...]: the last state of each episode that ended, in the order of `ended`.
    final_states: Array
    # A subclass's own [time, env, ...] tensors, which are passed on to each Batch.
    extras: dict[str, torch.Tensor] = field(default_factory=dict)
    # [time, env, entry] bools: the legal actions. None without masks.
    masks: torch.Tensor | None = None
    # [time + 1, env, size]: the memory that goes with each state of `timeline`. None without one.
    memory: torch.Tensor | None = None
    # The parts of `observations` that are only a view of each state's newest frame.
    viewed_parts: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)
    # [time, env] for each of `env.info_keys` and each critic's `info_key`: what the step's `info`
    # held, or NaN if it had no such key.
    infos: dict[str, torch.Tensor] = field(default_factory=Infos, kw_only=True)
    # In a game: the agents of this policy. With n of them, seat i is agents[i % n] in env i // n.
    agents: tuple[str, ...] = field(default=(), kw_only=True)
    # [time, env]: the log-probability of each action that was chosen before the last update, and
    # NaN elsewhere. None if there is no such action.
    earlier_log_probs: torch.Tensor | None = field(default=None, kw_only=True, repr=False)

    # `score` sets these four.
    # [time, env]: the log-probability of each action.
    log_probs: torch.Tensor = field(init=False, repr=False)
    # [time, env]: the value of each of `states`.
    values: torch.Tensor = field(init=False, repr=False)
    # [time, env]: the value of each of `next_states`, even where the episode terminated.
    next_values: torch.Tensor = field(init=False, repr=False)
    # The stream of each of `ppo.critics`, by name.
    critics: dict[str, RewardStream] = field(default_factory=dict, init=False, repr=False)

    @property
    def states(self) -> Array:
        """The states exactly as the network received them, [time, env, frame, ...]."""
        return self.timeline[:-1]

    @property
    def ended(self) -> torch.Tensor:
        """Whether each step ended its episode in either way, [time, env]."""
        return self.terminated | self.truncated

    @property
    def next_states(self) -> Array:
        """The state that each step led to, as a new [time, env, frame, ...] tensor.

        At an episode's end that is its last state, and not the next episode's first.
        """
        following = self.timeline[1:].clone()
        following[self.ended] = self.final_states
        return following

    def to(self, device: torch.device) -> Self:
        """Return the collected steps on `device`, without extras and not yet scored."""
        if arrays.first(self.timeline).device == device == self.rewards.device:
            return replace(self, extras={})
        names = {member.name for member in fields(self) if member.init}
        names -= {"agents", "extras", "infos", "observations", "viewed_parts"}
        present = [name for name in names if getattr(self, name) is not None]
        moved = {name: arrays.to_device(getattr(self, name), device) for name in present}
        newest_frames = arrays.named(moved["timeline"][:-1, :, -1])
        parts = (
            newest_frames[name] if name in self.viewed_parts else arrays.to_device(part, device)
            for name, part in arrays.named(self.observations).items()
        )
        observations = arrays.take(self.observations, parts)
        infos = Infos({key: arrays.to_device(kept, device) for key, kept in self.infos.items()})
        return replace(self, observations=observations, **moved, extras={}, infos=infos)

    def score(self, network: ActorCritic | Scorer) -> None:
        """Compute values and log-probabilities, which is far cheaper in bulk than at every step."""
        # The states after the last step are scored with the rest, on actions that are dropped.
        masks = None if self.masks is None else _repeat_last_step(self.masks)
        self._run_network(network, _repeat_last_step(self.actions), masks)
        if (earlier := self.earlier_log_probs) is not None:
            self.log_probs = torch.where(earlier.isnan(), self.log_probs, earlier)

    def revalued(self, network: ActorCritic | Scorer) -> Self:
        """Return the same steps and log-probabilities, with the values that `network` gives now."""
        twin = copy.copy(self)
        twin._run_network(network, None, None)
        for name, stream in twin.critics.items():
            before = self.critics[name]
            stream.raw_rewards, stream.rewards = before.raw_rewards, before.rewards
        return twin

    def has_finite_values(self) -> bool:
        """Return whether all values are finite, those of the critics included."""
        sums = [self.values + self.next_values]
        sums += [stream.values + stream.next_values for stream in self.critics.values()]
        return all(bool(values.isfinite().all()) for values in sums)

    def _run_network(self, network: ActorCritic | Scorer, actions: Array, masks: Array) -> None:
        """Set `values`, `next_values` and `critics`, and with `actions` also `log_probs`."""
        scorer = network if isinstance(network, Scorer) else Scorer(network)
        envs = self.rewards.shape[1]
        memory = None if self.memory is None else self.memory.flatten(0, 1)
        inputs = self.timeline.flatten(0, 1), actions, masks, memory
        scorer.prepare(*inputs)
        values, log_probs, after, critic_values = scorer(*inputs)
        if log_probs is not None:
            self.log_probs = log_probs.view(-1, envs)[:-1]
        finals = []
        if len(self.final_states):
            memory = None if after is None else after[:-envs][self.ended.flatten()]
            finals = self._score_final_states(scorer, memory)
        values = values.view(-1, envs)
        self.values = values[:-1]
        self.next_values = self._next_values(values, [scores.values for scores in finals])
        self.critics = {}
        if critic_values is not None:
            for column, name in enumerate(scorer.critic_names):
                values = critic_values[:, column].reshape(-1, envs)
                last = [s.critic_values[:, column] for s in finals if s.critic_values is not None]
                self.critics[name] = RewardStream(values, self._next_values(values, last))

    def _next_values(self, timeline: torch.Tensor, finals: list[torch.Tensor]) -> torch.Tensor:
        """Return the values of `next_states`, from those of `timeline` and of `final_states`."""
        following = timeline[1:].clone()
        return following.masked_scatter_(self.ended, torch.cat(finals)) if finals else following

    def _score_final_states(self, scorer: Scorer, memory: torch.Tensor | None) -> list[Scores]:
        """Score `final_states` in chunks, of which the last may end with some repeats."""
        if scorer.engine.replays:
            return [scorer(self.final_states, None, None, memory)]
        count = len(self.final_states)
        # Repeated up to a power of two, since torch keeps a conv kernel for every batch size.
        size = min(scorer.network.chunk_size, 1 << (count - 1).bit_length())
        slots = torch.arange(math.ceil(count / size) * size, device=self.actions.device) % count
        return [
            scorer(self.final_states[rows], None, None, memory if memory is None else memory[rows])
            for rows in slots.view(-1, size)
        ]


def _repeat_last_step(steps: torch.Tensor) -> torch.Tensor:
    """Turn [time, env, ...] into [(time + 1) * env, ...], to match the flattened timeline."""
    return torch.cat([steps, steps[-1:]]).flatten(0, 1)
