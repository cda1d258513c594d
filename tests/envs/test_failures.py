import multiprocessing
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from ppo import PPO, ConfigError, EnvError, NonFiniteError, PPOError, PPOWarning
from tests.harness import checkpoint, column, make_agent, read_json, trained
from tests.toy_envs import Counter

PROCESS = "env.backend=process env.workers=2 env.num_envs=4"
RAW = "ppo.normalize_observations=false ppo.normalize_rewards=false"


class Flaky(Counter):
    """Each file named fuse* makes one env fail once: the one whose seed is `victim` modulo 4."""

    def __init__(self, fault="raise", at=3, victim=None, length=10):
        super().__init__(length)
        self.fault, self.at, self.victim = fault, at, victim

    def blow(self, at):
        chosen = self.victim is None or self.seeds[0] % 4 == self.victim
        for fuse in Path().glob("fuse*") if at == self.at and chosen else []:
            fuse.unlink()
            {
                "raise": lambda: 1 / 0,
                "exit": lambda: sys.exit(7),
                "die": lambda: os._exit(7),
                "segfault": lambda: os.kill(os.getpid(), signal.SIGKILL),
                "hang": lambda: time.sleep(999),
            }[self.fault]()

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.blow(-len(self.seeds))
        return result

    def step(self, action):
        self.blow(self.total + 1)
        return super().step(action)


def seed_of(env):
    return make_agent(env=Counter).collector.envs.envs[0].seeds[0] % 4 + env & 3


def flaky(*overrides, fault="raise", at=3, env=1, fuses=1):
    for number in range(fuses):
        Path(f"fuse{number}").touch()
    victim = None if env is None else seed_of(env)
    return make_agent(*overrides, env=lambda: Flaky(fault, at, victim), eval_env=Counter)


@pytest.mark.parametrize(
    ("backend", "fault", "message"),
    [
        ("", "raise", r"(?s)Env 1 failed in step\(\).*in blow.*ZeroDivisionError"),
        ("", "exit", r"(?s)Env 1 failed in step\(\).*SystemExit: 7"),
        (PROCESS, "raise", r"(?s)Env 1 failed in step\(\).*in blow.*ZeroDivisionError"),
        (PROCESS, "die", "Env 1 ended its worker, with exit code 7"),
        (PROCESS, "segfault", r"Env 1 ended its worker, with exit code -9 \(Killed\)"),
        (
            f"{PROCESS} env.step_timeout=1",
            "hang",
            r"Env 1 did not answer within env\.step_timeout",
        ),
    ],
)
def test_a_failure_is_reported_with_its_env_after_a_checkpoint(backend, fault, message):
    agent = flaky(backend, "ppo.total_steps=256 run.dir=run", fault=fault, at=40)
    with pytest.raises(EnvError, match=message) as caught:
        agent.train()
    assert (caught.value.env, multiprocessing.active_children()) == (1, [])
    assert (checkpoint("run")["training"]["iteration"], read_json("run")["status"]) == (2, "failed")
    later = ["env.backend=sync", "env.step_timeout=null"]
    with pytest.warns(PPOWarning, match="inexact: the run failed in the middle of an iteration"):
        PPO.resume("run", later, env=Counter).train()
    assert column("run", "iteration") == [*range(1, 1 + agent.config.iterations)]


@pytest.mark.parametrize(
    ("backend", "fault", "hit"),
    [
        ("env.num_envs=4", "raise", [1]),
        (PROCESS, "raise", [1]),
        (PROCESS, "die", [0, 1]),
        (f"{PROCESS} env.step_timeout=1", "hang", [0, 1]),
    ],
)
def test_a_restart_drops_the_broken_transition_and_cuts_the_trace(backend, fault, hit):
    options = "env.max_restarts=1 network.policy=[] ppo.gamma=0.5 ppo.gae_lambda=1"
    with closing(flaky(backend, RAW, options, fault=fault)) as agent:
        agent.network.value_head.weight.data.fill_(8)  # the value is 8 x the observation
        with pytest.warns(PPOWarning, match=r"(?s)Env 1 .*restart 1 of 1"):
            rollout = agent.collect()
    assert (~rollout.valid).nonzero().tolist() == [[2, env] for env in hit]
    assert rollout.observations[:6, 1, 0].tolist() == [0, 1, 2, 0, 1, 2]
    assert rollout.observations[:6, 3, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert agent.compute_advantages(rollout)[1][:2, 1].tolist() == [1 + 0.5 + 4, 1 + 8]
    metrics = agent.collector.take_metrics()
    assert (metrics["diagnostics/restarts"], metrics["train/return"]) == (1, 10)
    assert agent.steps == 64 - len(hit)


@pytest.mark.parametrize(("backend", "fault"), [("", "raise"), (PROCESS, "die")])
def test_restarts_are_counted_logged_and_bounded_and_cover_resets(backend, fault):
    one = "env.workers=1 env.max_restarts=2"
    agent = flaky(backend, one, fault=fault, at=-2, env=None, fuses=2)
    with pytest.warns(PPOWarning, match="has been replaced"):
        agent.train()
    assert sum(column(agent.run_dir, "diagnostics_restarts")) == 2
    assert set(column(agent.run_dir, "train_return")) == {10}
    with pytest.warns(PPOWarning), pytest.raises(EnvError) as caught:
        flaky(backend, one, fault=fault, env=None, fuses=3).train()
    assert "All 2 restarts are spent" in caught.value.__notes__[0]


def test_an_evaluation_scores_only_whole_episodes():
    Path("fuse").touch()
    agent = make_agent("env.max_restarts=1", env=Counter, eval_env=Flaky)
    with pytest.warns(PPOWarning, match="has been replaced"):
        assert agent.evaluate().returns == [10, 10]


def test_auto_takes_workers_for_restarts_and_other_backends_say_that_they_cannot():
    with closing(make_agent("env.max_restarts=1")) as agent:
        assert agent.collector.envs.name == "process"
    with pytest.raises(ConfigError, match="cannot replace one env"):
        make_agent("env.max_restarts=1 env.backend=native")
    with pytest.raises(ConfigError, match=r"env\.max_restarts: cannot be applied"):
        make_agent("env.max_restarts=1", env=gym.make_vec("CartPole-v1", 2))
    with pytest.warns(PPOWarning, match=r"env\.step_timeout has no effect"):
        make_agent("env.step_timeout=5", env=Counter)


ZERO = np.zeros(1, np.float32)
FINE = (ZERO, 0, False, False, {})


@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium", "ignore::DeprecationWarning")
@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize(
    ("method", "result", "advice"),
    [
        ("step", (ZERO, 0, False, {}), "must return five values.*The old `done`"),
        ("step", (ZERO, 0, False, False), "must return five values"),
        ("step", (ZERO, 0, False, False, None), r"info is a dict, and may be \{\}"),
        ("step", None, "must return five values"),
        ("step", (ZERO, None, False, False, {}), "the reward None. Make it one number"),
        ("step", (ZERO, 0, np.ones(2), False, {}), "Make each one bool"),
        ("step", (np.zeros(3, np.float32), *FINE[1:]), r"shape \(3,\), but .* takes \(1,\)"),
        ("step", (ZERO[None], *FINE[1:]), "an axis more than Box"),
        ("step", (np.array(["a"]), *FINE[1:]), "should be numbers.*Change what reset"),
        ("reset", ZERO, "must return two values"),
        ("reset", (ZERO, None), "must return two values"),
        ("reset", "no seed", r"Define it as reset\(self, \*, seed=None"),
    ],
)
def test_common_mistakes_say_what_to_change(method, result, advice, registered):
    broken = (lambda self: (ZERO, {})) if isinstance(result, str) else lambda *_, **__: result
    kind = type("Mistaken", (Counter,), {method: broken})
    spec = gym.envs.registration.EnvSpec("Mistaken-v0", kind, max_episode_steps=9)
    with pytest.raises(PPOError, match=advice) as caught:
        trained("env.max_restarts=5", env=(lambda: gym.make(spec)) if registered else kind)
    assert not isinstance(caught.value, EnvError)


def test_floats_where_the_space_says_bytes():
    class Scaled(Counter):
        def __init__(self):
            super().__init__(slope=0.5)
            self.observation_space = gym.spaces.Box(0, 255, (1,), np.uint8)

    with pytest.raises(PPOError, match=r"float32 values that its space, .*uint8.* cannot hold"):
        trained(env=Scaled)


@pytest.mark.parametrize(
    "rate", ["1e6", "{initial_value: 1e6}", "{initial_value: 1e6, min_value: 0}"]
)
def test_a_non_finite_update_is_rolled_back_to_a_lower_rate_a_bounded_number_of_times(rate):
    options = f"env.id=Pendulum-v1 ppo.learning_rate={rate} ppo.rollback_factor=1e-3"
    with pytest.warns(PPOWarning, match="undone, and repeated at 0.001 times") as caught:
        agent = trained(options, "ppo.max_rollbacks=5 run.dir=run")
    count = sum(column("run", "diagnostics_rollbacks"))
    assert count == len(caught) >= 2
    assert all(each.isfinite().all() for each in agent.policy.parameters())
    decay = 1 if rate == "1e6" else 1 / 4
    assert column("run", "schedule_learning_rate")[-1] == pytest.approx(1e6 * 1e-3**count * decay)
    resumed = PPO.resume("run", ["ppo.total_steps=160"])
    resumed.train()
    assert column("run", "schedule_learning_rate")[-1] <= 1e6 * 1e-3**count * 1.001
    with pytest.warns(PPOWarning), pytest.raises(NonFiniteError) as failure:
        trained(options, "ppo.max_rollbacks=1")
    assert "all 1 are spent" in failure.value.__notes__[0]
