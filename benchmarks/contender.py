"""Runs one trainer in a process of its own, for a few seconds whenever it is told to."""

import resource
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

from benchmarks.workloads import LEARNING_RATE, WIDTH, Workload

WARM_UP_ITERATIONS = 1


class Stopwatch:
    """Times a trainer's turns. Between them it blocks the trainer, which then uses no CPU."""

    def __init__(self, connection: Connection, launched: float) -> None:
        self.connection = connection
        self.launched = launched
        self.iterations = 0

    def lap(self, steps: int, parts: dict[str, float], facts: dict[str, Any]) -> None:
        self.iterations += 1
        if self.iterations <= WARM_UP_ITERATIONS:
            self._report({"first_iteration_done": time.time() - self.launched, **facts}, steps)
            return
        self.parts.update(parts)
        if (seconds := time.perf_counter() - self.began) >= self.seconds:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            shares = {name: spent / seconds for name, spent in self.parts.items()}
            self._report(
                {"speed": (steps - self.steps) / seconds, "peak_mb": peak, **shares}, steps
            )

    def _report(self, figures: dict[str, Any], steps: int) -> None:
        self.connection.send(figures)
        if (seconds := self.connection.recv()) is None:
            raise SystemExit
        self.seconds, self.steps = seconds, steps
        self.parts: Counter[str] = Counter()
        self.began = time.perf_counter()


def run_ours(
    watch: Stopwatch, work: Workload, overrides: list[str], subclass: bool = False
) -> None:
    settings = {
        "env": {"id": work.env_id, "num_envs": work.num_envs},
        "ppo": {
            "rollout_steps": work.rollout_steps,
            "minibatch_size": work.minibatch_size,
            "epochs": work.epochs,
            "learning_rate": LEARNING_RATE,
            "gae_lambda": 0.95,  # these three as in the peer
            "entropy_coef": 0,
            "recompute_advantages": False,
            "normalize_rewards": work.normalize,
            "normalize_observations": work.normalize,
        },
    }
    if work.atari:
        settings["env"] |= {"atari": True, "markov_length": 4}
        settings["ppo"]["reward_clip"] = 1
    if work.memory:
        settings["network"] = {"policy": [WIDTH], "memory": "lstm", "memory_size": WIDTH}
        settings["ppo"]["sequence_length"] = work.rollout_steps
    run_config(watch, settings, overrides, subclass)


def run_config(watch: Stopwatch, source: Any, overrides: list[str], subclass: bool = False) -> None:
    from ppo import PPO, load_config
    from ppo.records.sinks.terminal import ProgressDisplay

    class ExtraTerm(PPO):
        def losses(self, batch, output):
            return {**super().losses(batch, output), "extra": 1e-3 * output.value.square().mean()}

    def lap(metrics: dict[str, float]) -> None:
        parts = {name: metrics[f"speed/{name}_seconds"] for name in ("env", "acting", "update")}
        how = f"{agent.engine.name}, {agent.collector.envs.name}, {agent.hardware.threads} thr"
        watch.lap(agent.steps, parts, {"how": how, "work": work_per_sample})

    endless = ["ppo.total_steps=1e9", "eval.every=0", "eval.episodes=1", "run.verbose=false"]
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(source, [*endless, f"run.dir={folder}", *overrides])
        agent = (ExtraTerm if subclass else PPO)(config)
        work_per_sample = agent.network.multiply_adds()
        # Through the display and not a hook, so that the plain PPO stays plain.
        with mock.patch.object(ProgressDisplay, "update", lambda _, step, metrics: lap(metrics)):
            agent.train()


def run_sb3(watch: Stopwatch, work: Workload, threads: int, device: str) -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    torch.set_num_threads(threads)
    if work.atari:
        import ale_py  # noqa: F401

        made = make_atari_env(work.env_id, work.num_envs, seed=0, env_kwargs={"frameskip": 1})
        envs = VecFrameStack(made, 4)
    else:
        envs = make_vec_env(work.env_id, work.num_envs, seed=0)

    trainer, policy, options = PPO, "CnnPolicy" if work.atari else "MlpPolicy", None
    if work.memory:
        from sb3_contrib import RecurrentPPO

        trainer, policy, options = RecurrentPPO, "MlpLstmPolicy", recurrent_options()

    class Timed(trainer):
        def train(self) -> None:
            super().train()
            watch.lap(self.num_timesteps, {}, {"how": f"DummyVecEnv, {threads} thr"})

    Timed(
        policy,
        VecNormalize(envs) if work.normalize else envs,
        learning_rate=LEARNING_RATE,
        n_steps=work.rollout_steps,
        batch_size=work.minibatch_size,
        n_epochs=work.epochs,
        policy_kwargs=options,
        device=device,
        seed=0,
    ).learn(10**9)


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


def main(connection: Connection, launched: float, trainer: Any, arguments: tuple[Any, ...]) -> None:
    trainer(Stopwatch(connection, launched), *arguments)
