import multiprocessing
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import gymnasium as gym
import pytest

from ppo import PPO, ConfigError, EnvError, PPOWarning
from tests.envs.worker_envs import Flaky
from tests.harness import checkpoint, column, make_agent, read_json
from tests.toy_envs import Counter

pytestmark = pytest.mark.usefixtures("warm_processes")

PROCESS = "env.backend=process env.workers=2 env.num_envs=4 eval.episodes=1"
RAW = "ppo.normalize_observations=false ppo.normalize_rewards=false"


TIMEOUT = "env.step_timeout=1000"


@pytest.fixture(autouse=True)
def _fast_forward_hangs(monkeypatch):
    """Waiting for a worker that hangs takes no time, so the timeout can be far beyond any delay."""
    real_poll, hung = Connection.poll, []

    def poll(connection, timeout=0.0):
        if Path("hanging").exists():  # env 1 hangs, and its worker is the first to be waited for
            Path("hanging").unlink()
            hung.append(connection)
        return real_poll(connection, 0 if connection in hung else min(timeout, 0.1))

    monkeypatch.setattr(Connection, "poll", poll)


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
            f"{PROCESS} {TIMEOUT}",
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
        (f"{PROCESS} {TIMEOUT}", "hang", [0, 1]),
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
