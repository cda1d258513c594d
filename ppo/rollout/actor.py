"""Choosing the actions of the training envs, on tensors that an engine can record."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch

from ppo import arrays
from ppo.arrays import Array, send
from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine
from ppo.engines.kind import DrawsAhead
from ppo.policy.acting import Past, acting_step, clear_memory, push_frame
from ppo.policy.policy import Policy
from ppo.rollout.network_program import network_program


class Decision(NamedTuple):
    """The result of one acting step in every env. The next step may overwrite its tensors."""

    states: Array  # [env, frame, ...]
    actions: torch.Tensor  # [env, ...], raw
    env_actions: Array  # the same actions, scaled and bounded; NumPy arrays if that needs no copy
    memory: Array = None  # [env, size] as the step began, if the network has a memory


class Actor:
    """Samples the actions for training: `receive` the envs' observations, then `act`.

    Around the shared acting step it updates the normaliser, samples and decodes. Its inputs and
    its past stay in the same tensors, so that an engine can record all of that. With `frozen` it
    leaves the normaliser alone. `idles` says that some steps of an env are only resets. Actions
    are sampled within `randomness`.
    """

    def __init__(
        self,
        policy: Policy,
        num_envs: int,
        device: torch.device,
        choice: EngineChoice,
        *,
        idles: bool,
        tensor_envs: bool,
        frozen: bool,
        randomness: AbstractContextManager[None],
    ) -> None:
        self.policy, self.device, self._randomness = policy, device, randomness
        self.network = network = policy.network
        self.on_a_copy = device.type != network.device.type
        self._num_envs, self._chunk_size = num_envs, network.chunk_size
        # The part of the policy's normaliser that learns, if any.
        self.normalizer = None if frozen else policy.learning_normalizer()
        for module in policy.normalizer, policy.decode:
            if module is not None:
                module.to(device)
        self._decode = policy.decode.forward  # looking it up through the modules is slow
        self._action_layout, self._envs_take_tensors = policy.decode.layout, tensor_envs
        self._outputs: Sequence[torch.Tensor] = []  # of the latest step
        # Each `next` runs one step, with noise that is already drawn.
        self._drawn_ahead: Iterator[Sequence[torch.Tensor]] = iter(())

        # The inputs of a step.
        self.frames = policy.preprocessor.blank(num_envs).to(device)
        self.masks: torch.Tensor | None = None
        self._started = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._live = self._started.clone() if idles else None
        self._numpy_frames = None
        if device.type == "cpu" and policy.takes_as_is:
            self._numpy_frames = self.frames.numpy()

        # What one step leaves to the next.
        self._stack = policy.preprocessor.blank(num_envs, policy.markov_length).to(device)
        stacks = policy.markov_length > 1
        memory = self._noise = None
        if network.memory is not None:
            memory = torch.zeros(num_envs, network.memory.size, device=device)
        self._past = Past(self._stack if stacks else None, memory)
        if (steps := policy.config.ppo.sde_steps) is not None:
            shape = (num_envs, network.feature_size + 1, sum(policy.decode.sizes))
            self._noise = _NoiseDirections(shape, steps, device)
        self._has_past = stacks or memory is not None or self._noise is not None

        # A state that is neither stacked nor converted is only a view of `frames`.
        self._views_of_frames: set[str] = set()
        if not stacks:
            self._views_of_frames = set(policy.preprocessor.parts) - network.spec.converted_parts

        self.engine = Engine(network_program("acting step", self._step, network), choice)

    def prepare(self, steps: int) -> None:
        """Catch up with the network's latest weights, before acting `steps` times."""
        if self.on_a_copy:
            self._renew_copy()
        self.engine.prepare()
        self._drawn_ahead = iter(())
        if isinstance(self.engine.step, DrawsAhead):
            with self._randomness:
                self._drawn_ahead = self.engine.step.series(steps)

    def receive(self, observations: Array, started: Array, live: Array, masks: Array) -> None:
        """Copy what the envs show into the inputs of the next step."""
        if self._numpy_frames is not None and isinstance(observations, np.ndarray):
            self._numpy_frames[...] = observations  # far quicker than through torch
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
        """Sample an action for each of the observations last received."""
        if (tensors := next(self._drawn_ahead, None)) is None:
            with self._randomness:
                tensors = self.engine.step()
        if tensors is not self._outputs:  # an engine that reuses its outputs gives the same list
            self._outputs, self._decision = tensors, self._unpack(tensors)
        return self._decision

    def peek(self) -> Array:
        """Return the states of the observations last received, without acting on them."""
        padding = self.policy.padding_for(self.frames)
        stack = push_frame(self._past.stack, self.frames, self._started, padding)
        return self.policy.to_states(stack)

    def remembered(self) -> Array:
        """Return the memory that goes with the states of `peek`; None if there is none."""
        return clear_memory(self._past.memory, self._started)

    def past(self) -> dict[str, Array]:
        """Return the tensors that one step leaves to the next. They are not copies."""
        tensors = {"stack": self._stack, "started": self._started}
        if self._past.memory is not None:
            tensors["memory"] = self._past.memory
        if self._noise is not None:
            tensors |= {"noise": self._noise.matrices, "noise_ages": self._noise.ages}
        return tensors

    def load_past(self, saved: dict[str, Array]) -> None:
        """Take over what `past` gave."""
        for name, tensors in self.past().items():
            send(saved[name], tensors)

    def _renew_copy(self) -> None:
        """Give the copy that acts the weights of the network that learns."""
        if self.network is self.policy.network:
            self.network = copy.deepcopy(self.policy.network).to(self.device)
        else:
            self.network.load_state_dict(self.policy.network.state_dict())

    def _unpack(self, tensors: Sequence[torch.Tensor]) -> Decision:
        remaining, layout = iter(tensors), self._action_layout
        states, actions = arrays.take(self.frames, remaining), next(remaining)
        env_actions = layout.pack({name: next(remaining) for name in layout.parts})
        if self.device.type == "cpu" and not self._envs_take_tensors:
            env_actions = env_actions.numpy()
        return Decision(states, actions, env_actions, *remaining)

    def _step(self) -> list[torch.Tensor]:
        """Act once, and return the tensors of a Decision as the flat list that engines need."""
        if self.normalizer is not None:
            self.normalizer.update(self.frames, self._live)
        directions = None if self._noise is None else self._noise.step(self._started)
        inputs = (self.frames, self._started, self.masks, *self._past, directions)
        if self._num_envs <= self._chunk_size:
            states, actions, memory = self._sample(*inputs)
        else:
            states, actions, memory = self._sample_in_chunks(inputs)
        tensors = [
            # The next observation would overwrite a view.
            part.clone() if name in self._views_of_frames else part
            for name, part in arrays.named(states).items()
        ]
        tensors += [actions, *arrays.named(self._decode(actions)).values()]
        if memory is not None:
            tensors.append(memory)
        return tensors

    def _sample(
        self,
        frames: Array,
        started: torch.Tensor,
        masks: Array,
        stack: Array,
        memory: Array,
        directions: Array,
    ) -> tuple[Array, ...]:
        """Return some envs' states, raw actions and memory, and advance their past in place."""
        distribution, states, memory_used, past = acting_step(
            self.network,
            self.policy.to_states,
            frames,
            started,
            masks,
            Past(stack, memory),
            critic=memory is not None,  # the update needs the critic's memory at every sample
            padding=self.policy.padding_for(frames),
        )
        if stack is not None:
            arrays.each(torch.Tensor.copy_, stack, past.stack)
        if memory is not None:
            memory.copy_(past.memory)
        actions = distribution.sample() if directions is None else distribution.explore(directions)
        return states, actions, memory_used

    def _sample_in_chunks(self, inputs: tuple[Array, ...]) -> list[Array]:
        """Run `_sample` on a few envs at a time, which bounds the memory of the activations."""
        chunks = []
        for start in range(0, self._num_envs, self._chunk_size):
            rows = slice(start, start + self._chunk_size)
            chunk: list[Array] = [None if tensor is None else tensor[rows] for tensor in inputs]
            chunks.append(self._sample(*chunk))
        return [
            None if pieces[0] is None else arrays.concatenate(pieces)
            for pieces in zip(*chunks, strict=True)
        ]


class _NoiseDirections:
    """The random matrices of gSDE. An env gets a new one every `steps` steps and every episode."""

    def __init__(self, shape: tuple[int, ...], steps: int, device: torch.device) -> None:
        self._steps = steps
        self.matrices = torch.zeros(shape, device=device)  # [env, feature + 1, action]
        self.ages = torch.zeros(shape[0], dtype=torch.int64, device=device)

    def step(self, started: torch.Tensor) -> torch.Tensor:
        """Replace the matrices that are due, and return all of them."""
        due = started | (self.ages >= self._steps)
        self.ages.copy_(self.ages.masked_fill(due, 0) + 1)
        new = torch.randn_like(self.matrices)
        return self.matrices.copy_(torch.where(due[:, None, None], new, self.matrices))
