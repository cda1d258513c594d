"""The acting step: from each env's newest frame to its next action."""

import copy

import numpy as np
import torch

from ppo.arrays import Array, send
from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine, Program
from ppo.policy.markov import push_frame
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy


class Actor:
    """`receive` the envs' observations, then call `engine.step`.

    The step stacks, normalises, samples and decodes, on tensors of fixed shapes. With `frozen` it
    leaves the normaliser alone. `idles` says that some steps of an env are only resets.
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
        self.policy = policy
        self.network = policy.network
        self.on_a_copy = device.type != policy.network.device.type
        self._chunk_size = policy.network.chunk_size
        self._normalizer = None if frozen else policy.normalizer
        for module in policy.normalizer, policy.decode:
            if module is not None:
                module.to(device)
        shape = policy.frame_space.shape or ()
        self.frames = torch.zeros((num_envs, *shape), dtype=policy.frame_dtype, device=device)
        unchanged = device.type == "cpu" and policy.frame_space is policy.observation_space
        self._inbox = self.frames.numpy() if unchanged else None  # far quicker to write to
        self._stack = self.frames.new_zeros((num_envs, policy.markov_length, *shape))
        self._started = torch.ones(num_envs, dtype=torch.bool, device=device)
        self._live = self._started.clone() if idles else None
        probe = None if type(policy.network) is ActorCritic else self._step
        weights = list(policy.network.parameters())
        program = Program(
            "acting step",
            self._step,
            probe,
            settings=lambda: [each.data_ptr() for each in weights],
            owners=policy.network.modules,
        )
        self.engine = Engine(program, choice)

    def prepare(self) -> None:
        """Call before each series of steps."""
        if self.on_a_copy:
            self.network = copy.deepcopy(self.policy.network).to(self.frames.device)
        self.engine.prepare()

    def receive(self, observations: Array, started: Array, live: Array) -> None:
        if self._inbox is not None and isinstance(observations, np.ndarray):
            self._inbox[...] = observations
        else:
            send(self.policy.to_frames(observations), self.frames)
        if self.policy.markov_length > 1:
            send(started, self._started)
        if self._live is not None:
            send(live, self._live)

    def peek(self) -> torch.Tensor:
        """The states of the observations last received, without acting on them."""
        return self.policy.to_states(push_frame(self._stack, self.frames, self._started))

    def _step(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The states, the raw actions and the env's actions."""
        stack = push_frame(self._stack, self.frames, self._started)
        if self.policy.markov_length > 1:
            self._stack.copy_(stack)
        if self._normalizer is not None:
            self._normalizer.update(self.frames, self._live)
        states = self.policy.to_states(stack)
        if states.shape[0] <= self._chunk_size:
            actions = self.network.distribution(states).sample()
        else:
            chunks = states.split(self._chunk_size)
            actions = torch.cat([self.network.distribution(each).sample() for each in chunks])
        if states._base is not None:  # a view of the frames, which the next step overwrites
            states = states.clone()
        return states, actions, self.policy.decode.forward(actions)
