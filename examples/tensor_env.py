"""A simulator that lives in torch tensors, on the GPU if there is one.

A point is pushed towards the origin. Observations, actions and rewards never leave the device.
"""

from typing import Any

import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

EPISODE_STEPS = 50


class Reach(VectorEnv):
    single_observation_space = Box(-2, 2, (4,))  # position and velocity
    single_action_space = Box(-1, 1, (2,))

    def __init__(self, num_envs: int = 256, device: str | None = None) -> None:
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generator = torch.Generator(self.device)

    def fresh_states(self) -> torch.Tensor:
        position = torch.rand(self.num_envs, 2, generator=self.generator, device=self.device)
        return torch.cat([2 * position - 1, 0 * position], dim=1)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state = self.fresh_states()
        self.age = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.state, {}

    def state_dict(self) -> dict[str, torch.Tensor]:
        """With this and `load_state_dict`, a run resumes exactly."""
        return {"state": self.state, "age": self.age, "random": self.generator.get_state()}

    def load_state_dict(self, saved: dict[str, torch.Tensor]) -> None:
        self.state, self.age = saved["state"].to(self.device), saved["age"].to(self.device)
        if saved["random"].shape == self.generator.get_state().shape:  # the same kind of device
            self.generator.set_state(saved["random"])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        velocity = 0.8 * self.state[:, 2:] + 0.2 * actions
        position = (self.state[:, :2] + 0.1 * velocity).clamp(-2, 2)
        final = torch.cat([position, velocity], dim=1)
        distance = position.norm(dim=1)
        terminated, truncated = distance < 0.1, self.age + 1 >= EPISODE_STEPS
        ended = terminated | truncated
        self.state = torch.where(ended[:, None], self.fresh_states(), final)
        self.age = (self.age + 1) * ~ended
        info = {"final_obs": final, "is_success": terminated}
        return self.state, -distance, terminated, truncated, info
