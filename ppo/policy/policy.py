"""The whole policy: from a raw observation to an env action."""

import copy
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ppo.diagnostics.nan_report import nan_error
from ppo.policy.distributions import Categorical
from ppo.policy.markov import push_frame, start_stack
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import ObservationNormalizer
from ppo.spaces.actions import ActionDecoder
from ppo.spaces.batching import as_batch, torch_dtype
from ppo.spaces.images import ImageTransform
from ppo.spaces.kinds import Space, is_byte_image


class Policy(nn.Module):
    """Frame stacking, normalisation, the network and the action bounds.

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
        self._transform = ImageTransform(spec.observation_space, spec.config.env)
        self.frame_space = self._transform.space
        self.network = network
        self.normalizer: ObservationNormalizer | None = None
        if spec.config.ppo.normalize_observations:
            self.normalizer = ObservationNormalizer(self.frame_space.shape or ())
        self.decode = ActionDecoder(spec.action_space)
        self._numpy_dtype = _frame_dtype(spec.observation_space)
        self.frame_dtype = torch_dtype(self._numpy_dtype)
        self._stack: torch.Tensor | None = None
        self._started: torch.Tensor | None = None
        self.eval()

    def reset(self, envs: Any = None) -> None:
        """Forget the stacked frames of all envs, or of those in `envs` (indices or a mask)."""
        if envs is None or self._stack is None:
            self._stack = self._started = None
            return
        if self._started is None:
            self._started = torch.zeros(len(self._stack), dtype=torch.bool)
        if (chosen := torch.as_tensor(envs).cpu()).numel():
            self._started[chosen] = True

    @torch.no_grad()
    def act(self, observation: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """The env action for one raw observation, or a batch of actions for a batch.

        Call it once per step, and `reset` between episodes. For Discrete actions, `mask` marks
        the legal ones.
        """
        batch, single = as_batch(observation, self.observation_space)
        frames = self.to_frames(batch).cpu()
        if error := nan_error({"observation": frames}, during="acting"):
            raise error
        legal = None if mask is None else self._legal_actions(mask, len(frames))
        states = self.observe(frames).to(self.network.device)
        distribution = self.network.distribution(states)
        if isinstance(distribution, Categorical) and legal is not None:
            distribution = distribution.masked(legal.to(states.device))
        actions = distribution.mode if deterministic else distribution.sample()
        if error := nan_error({"log-probability": distribution.log_prob(actions)}, during="acting"):
            raise error
        decoded = self.decode(actions).cpu().numpy()
        if not single:
            return decoded
        return int(decoded[0]) if isinstance(distribution, Categorical) else decoded[0, ...]

    def observe(self, frames: torch.Tensor) -> torch.Tensor:
        """Add one step's frames to this policy's own stack, and return the states."""
        if self._stack is None or self.markov_length == 1:
            self._stack = start_stack(frames, self.markov_length)
        elif len(frames) != len(self._stack):
            raise ValueError(
                f"got {len(frames)} observations, but the stacked frames are those of "
                f"{len(self._stack)} envs. Call reset() first"
            )
        else:
            self._stack = push_frame(self._stack, frames, self._started)
        self._started = None
        return self.to_states(self._stack)

    def to_frames(self, observations: Any) -> torch.Tensor:
        """A batch of observations as a tensor of our own, grayed and resized as configured."""
        if isinstance(observations, torch.Tensor):
            frames = observations.detach().to(self.frame_dtype, copy=True)
        else:
            frames = torch.from_numpy(np.array(observations, self._numpy_dtype, order="C"))
        return self._transform(frames)

    def to_states(self, stack: torch.Tensor) -> torch.Tensor:
        """[env, frame, ...] of raw frames to what a rollout stores and the network takes."""
        if self.normalizer is not None:
            return self.normalizer.forward(stack)
        return stack.float() if stack.dtype == torch.float64 else stack

    @torch.no_grad()
    def network_inputs(self, states: torch.Tensor) -> torch.Tensor:
        """States as the first layer receives them, [env, *network.input_shape]."""
        inputs: torch.Tensor = self.network.encoder(states.to(self.network.device))
        return inputs

    def fork(self) -> Self:
        """The same weights and normaliser, with stacked frames of its own."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def _legal_actions(self, mask: Any, count: int) -> torch.Tensor:
        if not isinstance(self.action_space, spaces.Discrete):
            raise ValueError(f"a mask needs Discrete actions, not {self.action_space}")
        batch, _ = as_batch(mask, spaces.MultiBinary(int(self.action_space.n)), "mask")
        legal = torch.as_tensor(batch).bool()
        if len(legal) != count:
            raise ValueError(f"got {len(legal)} masks for {count} observations")
        if not legal.any(-1).all():
            raise ValueError(
                f"the mask of env {int(legal.any(-1).int().argmin())} allows no action"
            )
        return legal


def _frame_dtype(space: Space) -> type[np.generic]:
    if isinstance(space, spaces.Discrete):
        return np.int64
    if is_byte_image(space):
        return np.uint8
    return np.float32 if np.can_cast(np.dtype(space.dtype), np.float32) else np.float64
