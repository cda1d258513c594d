"""The work that all libraries are timed on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    env_id: str
    num_envs: int
    rollout_steps: int
    minibatch_size: int
    epochs: int
    best_backend: str
    normalize: bool = False
    memory: bool = False  # an LSTM after each body, trained on whole rollouts as sequences
    activation: str = "tanh"
    races_rltools: bool = False  # which takes only continuous actions

    @property
    def atari(self) -> bool:
        return self.env_id.startswith("ALE/")

    @property
    def rollout_size(self) -> int:
        return self.num_envs * self.rollout_steps


WORKLOADS = {
    "small": Workload("CartPole-v1", 8, 32, 256, 20, "native"),
    "control": Workload("HalfCheetah-v5", 8, 256, 64, 10, "envpool", normalize=True),
    "wide": Workload("CartPole-v1", 1024, 32, 4096, 4, "native"),
    "swing": Workload("Pendulum-v1", 8, 256, 64, 10, "sync", activation="relu", races_rltools=True),
    "memory": Workload("CartPole-v1", 8, 32, 256, 20, "native", memory=True),
    "pixels": Workload("ALE/Pong-v5", 8, 128, 256, 4, "native"),
}
LEARNING_RATE = 3e-4
WIDTH = 64
