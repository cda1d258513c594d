"""The other libraries' trainers, set up for the same learning work as ours.

Each imports its library itself, in a process of its own: RLtools cannot load MKL beside torch.
"""

from collections.abc import Callable
from typing import Any

from benchmarks.contender import Stopwatch
from benchmarks.workloads import LEARNING_RATE, WIDTH, Workload

_FOREVER = 10**9  # steps


def run_sb3(watch: Stopwatch, work: Workload, threads: int, device: str) -> None:
    how = {"how": f"DummyVecEnv, {threads} thr"}
    sb3_agent(work, threads, device, lambda steps: watch.lap(steps, {}, how)).learn(_FOREVER)


def sb3_agent(
    work: Workload, threads: int, device: str, after_update: Callable[[int], None] | None = None
) -> Any:
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(threads)
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[work.activation]
    trainer, policy, options = PPO, "MlpPolicy", {"activation_fn": activation}
    if work.atari:
        policy, options = "CnnPolicy", {}
    if work.memory:
        from sb3_contrib import RecurrentPPO

        trainer, policy, options = RecurrentPPO, "MlpLstmPolicy", recurrent_options()
    return _like_sb3(trainer, policy, options, work, device, after_update)


def run_sbx(watch: Stopwatch, work: Workload) -> None:
    import flax.linen
    from sbx import PPO

    def lap(steps: int) -> None:
        watch.lap(steps, {}, {"how": "DummyVecEnv, JAX"})

    options = {"net_arch": [WIDTH, WIDTH], "activation_fn": getattr(flax.linen, work.activation)}
    _like_sb3(PPO, "MlpPolicy", options, work, "cpu", lap).learn(_FOREVER)


def run_rltools(watch: Stopwatch, work: Workload) -> None:
    import gymnasium as gym
    from rltools import PPO

    class UnitActions(gym.Wrapper):
        """Takes actions in [-1, 1], as RLtools gives them, at less cost than RescaleAction."""

        def __init__(self, env):
            super().__init__(env)
            self.high = env.action_space.high
            self.action_space = gym.spaces.Box(-1, 1, self.high.shape)

        def step(self, action):
            return self.env.step(action * self.high)

    state = PPO(
        lambda: UnitActions(gym.make(work.env_id)),
        enable_evaluation=False,
        N_ENVIRONMENTS=work.num_envs,
        ON_POLICY_RUNNER_STEPS_PER_ENV=work.rollout_steps,
        BATCH_SIZE=work.minibatch_size,
        N_EPOCHS=work.epochs,
        OPTIMIZER_ALPHA=LEARNING_RATE,
        ACTION_ENTROPY_COEFFICIENT=0.0,
        ACTOR_HIDDEN_DIM=WIDTH,
        CRITIC_HIDDEN_DIM=WIDTH,
        ACTOR_ACTIVATION_FUNCTION=work.activation.upper(),
        CRITIC_ACTIVATION_FUNCTION=work.activation.upper(),
        EPISODE_STEP_LIMIT=gym.spec(work.env_id).max_episode_steps,  # it ignores `truncated`
        TOTAL_STEP_LIMIT=_FOREVER,
    ).State(0)
    for steps in range(work.rollout_size, _FOREVER, work.rollout_size):
        state.step()
        watch.lap(steps, {}, {"how": "C++, MKL"})


def _like_sb3(
    trainer: type,
    policy: str,
    options: dict[str, Any],
    work: Workload,
    device: str,
    after_update: Callable[[int], None] | None,
) -> Any:
    """Build a trainer that has SB3's interface."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    if work.atari:
        import ale_py  # noqa: F401

        made = make_atari_env(work.env_id, work.num_envs, seed=0, env_kwargs={"frameskip": 1})
        envs = VecFrameStack(made, 4)
    else:
        envs = make_vec_env(work.env_id, work.num_envs, seed=0)

    class Timed(trainer):
        def train(self) -> None:
            super().train()
            if after_update is not None:
                after_update(self.num_timesteps)

    return Timed(
        policy,
        VecNormalize(envs) if work.normalize else envs,
        learning_rate=LEARNING_RATE,
        n_steps=work.rollout_steps,
        batch_size=work.minibatch_size,
        n_epochs=work.epochs,
        policy_kwargs=options,
        device=device,
        seed=0,
    )


def recurrent_options() -> dict[str, Any]:
    """Describe our network to sb3-contrib: a dense layer and an LSTM, for actor and critic."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Dense(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, WIDTH)
            self.layer = nn.Linear(space.shape[0], WIDTH)

        def forward(self, observations):
            return self.layer(observations).tanh()

    extractors = {"features_extractor_class": Dense, "share_features_extractor": False}
    return extractors | {"lstm_hidden_size": WIDTH, "net_arch": []}
