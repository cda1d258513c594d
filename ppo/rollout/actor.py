"""The acting step: from each env's newest frame to its next action."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from ppo import arrays
from ppo.arrays import Array, send
from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine, Program
from ppo.policy.distributions import Distribution
from ppo.policy.markov import push_frame
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy


class Decision(NamedTuple):
    """One acting step of every env. The next step may overwrite its tensors."""

    states: Array
    actions: torch.Tensor  # raw
    env_actions: Array
    memory: Array = None  # that the step began with, if the network has one


class Actor:
    """`receive` the envs' observations, then `act`.

    The step stacks, normalises, remembers, samples and decodes, on tensors of fixed shapes. With
    `frozen` it leaves the normaliser alone. `idles` says that some steps of an env are only resets.
    """

    def __init__(
        self,
        policy: Policy,
        num_envs: int,
        device: torch.device,
        choice: EngineChoice,
        *,
        idles: bool,
        frozen: bool,
    ) -> None:
        self.policy, self.device = policy, device
        self.network = network = policy.network
        self.on_a_copy = device.type != network.device.type
        self._chunk_size = network.chunk_size
        self._normalizer = None if frozen else policy.normalizer
        for module in policy.normalizer, policy.decode:
            if module is not None:
                module.to(device)
        self.frames = policy.preprocessor.blank(num_envs).to(device)
        self._stack = policy.preprocessor.blank(num_envs, policy.markov_length).to(device)
        self._inbox = self.frames.numpy() if device.type == "cpu" and policy.takes_as_is else None
        self._nested = policy.preprocessor.layout.nested or policy.decode.layout.nested
        self._started = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._live = self._started.clone() if idles else None
        self.masks: torch.Tensor | None = None
        self._memory = self._noise = None
        if network.memory is not None:
            self._memory = torch.zeros(num_envs, network.memory.size, device=device)
        if (steps := policy.config.ppo.sde_steps) is not None:
            shape = (num_envs, network.feature_size + 1, sum(policy.decode.sizes))
            self._noise = _Directions(shape, steps, device)
        self._has_past = bool(policy.markov_length > 1 or network.memory or self._noise)
        weights = list(network.parameters())
        program = Program(
            "acting step",
            self._step,
            None if type(network) is ActorCritic else self._step,
            settings=lambda: [each.data_ptr() for each in weights],
            owners=network.modules,
        )
        self.engine = Engine(program, choice)

    def prepare(self) -> None:
        """Call before each series of steps."""
        if self.on_a_copy:
            self.network = copy.deepcopy(self.policy.network).to(self.device)
        self.engine.prepare()

    def receive(self, observations: Array, started: Array, live: Array, masks: Array) -> None:
        if self._inbox is not None and isinstance(observations, np.ndarray):
            self._inbox[...] = observations  # far quicker than through torch
        else:
            send(self.policy.to_frames(observations), self.frames)
        if self._has_past:
            send(started, self._started)
        if self._live is not None:
            send(live, self._live)
        if masks is not None:
            if self.masks is None:
                self.masks = torch.empty(masks.shape, dtype=torch.bool, device=self.device)
            send(masks, self.masks)

    def act(self) -> Decision:
        results = self.engine.step()
        if not self._nested:
            return Decision(*results)
        rest, layout = iter(results), self.policy.decode.layout
        states, actions = arrays.take(self.frames, rest), next(rest)
        return Decision(states, actions, layout.pack({n: next(rest) for n in layout.parts}), *rest)

    def peek(self) -> Array:
        """The states of the observations last received, without acting on them."""
        return self.policy.to_states(push_frame(self._stack, self.frames, self._started))

    def remembered(self) -> Array:
        """The memory that goes with those states."""
        return None if self._memory is None else self._memory * ~self._started[:, None]

    def past(self) -> dict[str, Array]:
        """The very tensors that one step leaves to the next."""
        tensors = {"stack": self._stack, "started": self._started, "memory": self._memory}
        if self._noise is not None:
            tensors |= {"noise": self._noise.matrices, "noise_ages": self._noise.ages}
        return {name: each for name, each in tensors.items() if each is not None}

    def _step(self) -> list[torch.Tensor]:
        """The tensors of a Decision, in order."""
        stack = push_frame(self._stack, self.frames, self._started)
        if self.policy.markov_length > 1:
            arrays.each(torch.Tensor.copy_, self._stack, stack)
        if self._normalizer is not None:
            self._normalizer.update(self.frames, self._live)
        states, memory = self.policy.to_states(stack), self.remembered()
        directions = None if self._noise is None else self._noise.step(self._started)
        inputs, count = (states, self.masks, memory, directions, self._memory), len(self._started)
        if count <= self._chunk_size:
            actions = self._sample(*inputs)
        else:
            chunks = [slice(i, i + self._chunk_size) for i in range(0, count, self._chunk_size)]
            actions = torch.cat([self._sample(*_rows(inputs, chunk)) for chunk in chunks])
        # A view of the frames would be overwritten by the next observation.
        own = [
            part if part._base is None else part.clone() for part in arrays.named(states).values()
        ]
        decoded = arrays.named(self.policy.decode.forward(actions)).values()
        return [*own, actions, *decoded, *([] if memory is None else [memory])]

    def _sample(
        self, states: Array, masks: Array, memory: Array, directions: Array, next_memory: Array
    ) -> torch.Tensor:
        distribution: Distribution
        distribution, after = self.network.decide(states, masks, memory, critic=memory is not None)
        if next_memory is not None:
            next_memory.copy_(after)
        return distribution.sample() if directions is None else distribution.explore(directions)


class _Directions:
    """gSDE's random matrices. An env gets a new one every `steps` steps, and for each episode."""

    def __init__(self, shape: tuple[int, ...], steps: int, device: torch.device) -> None:
        self._steps = steps
        self.matrices = torch.zeros(shape, device=device)
        self.ages = torch.zeros(shape[0], dtype=torch.int64, device=device)

    def step(self, started: torch.Tensor) -> torch.Tensor:
        due = started | (self.ages >= self._steps)
        self.ages.copy_(self.ages * ~due + 1)
        new = torch.randn_like(self.matrices)
        return self.matrices.copy_(torch.where(due[:, None, None], new, self.matrices))


def _rows(values: tuple[Array, ...], rows: slice) -> list[Array]:
    return [None if each is None else each[rows] for each in values]
