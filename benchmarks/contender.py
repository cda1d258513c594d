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
    run_config(watch, our_settings(work), overrides, subclass)


def our_settings(work: Workload) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "env": {"id": work.env_id, "num_envs": work.num_envs},
        "ppo": {
            "defaults": 1,  # whose critic and discount are the peer's, at any budget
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
    else:
        settings["network"] = {"policy": [WIDTH, WIDTH], "activation": work.activation}
    if work.memory:
        settings["network"] |= {"policy": [WIDTH], "memory": "lstm", "memory_size": WIDTH}
        settings["ppo"]["sequence_length"] = work.rollout_steps
    return settings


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


def main(connection: Connection, launched: float, trainer: Any, arguments: tuple[Any, ...]) -> None:
    trainer(Stopwatch(connection, launched), *arguments)
