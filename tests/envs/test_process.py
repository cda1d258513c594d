import multiprocessing
import threading
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from ppo import ConfigError
from ppo.system import machine
from tests.harness import make_agent, python, same_weights, trained
from tests.toy_envs import Counter, Reporting

PROCESS = "env.backend=process env.workers=2 env.num_envs=3"


def test_workers_give_the_run_that_sync_gives_and_are_gone_after_it():
    options = "env.id=Pendulum-v1 env.kwargs.max_episode_steps=7 env.action_repeat=2"
    in_workers, here = trained(PROCESS, options), trained(PROCESS, options, "env.backend=sync")
    assert same_weights(in_workers.policy.state_dict(), here.policy.state_dict())
    assert multiprocessing.active_children() == []


def test_a_lambda_an_env_that_reuses_its_array_and_info_keys():
    options = "env.info_keys=[t] ppo.normalize_observations=false"
    agent = make_agent(PROCESS, options, env=lambda: Reporting(length=4, in_place=True))
    with closing(agent):
        assert agent.collect().next_states[:5, 2].flatten().tolist() == [1, 2, 3, 4, 1]
    metrics = agent.collector.take_metrics()
    assert (metrics["info/t"], metrics["train/success"]) == (2.5, 0.5)


def test_a_script_without_a_main_guard_with_its_own_class_and_id():
    Path("script.py").write_text(f"""
import multiprocessing, sys
import gymnasium as gym
from tests.harness import make_agent
from tests.toy_envs import Counter

multiprocessing.set_start_method("spawn")
print("the script runs")

class Mine(Counter):
    def step(self, action):
        print("noise")
        self.reward = 0 if "torch" in sys.modules else 2
        return super().step(action)

gym.register("Mine-v0", lambda: Mine())
for env in None, lambda: gym.make("Mine-v0"):
    print(make_agent("{PROCESS} env.id=Mine-v0 env.quiet=true", env=env).train().mean_return)
""")
    done = python("script.py")
    assert (done.stdout.splitlines(), done.stderr) == (["the script runs", "6.0", "6.0"], "")


def test_a_module_that_registers_its_env_does_so_quietly_in_a_worker(capfd):
    Path("registers.py").write_text("""
import gymnasium
from tests.toy_envs import Counter as World
gymnasium.register("Registered-v0", "registers:World")
""")
    assert make_agent(PROCESS, "env.id=registers:Registered-v0").train().mean_return == 3
    assert capfd.readouterr().err == ""


def test_bad_input_is_still_bad_input():
    with pytest.raises(ConfigError, match=r"command line: env\.kwargs\.gravty"):
        make_agent(PROCESS, "env.kwargs.gravty=1")
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot be sent to a worker"):
        make_agent(PROCESS, env=lambda: lock and Counter())


class Slow(Counter):
    def __init__(self, global_noise=False):
        super().__init__()
        self.global_noise = global_noise

    def step(self, action):
        time.sleep(0.003)
        self.reward = np.random.rand() if self.global_noise else 1
        return super().step(action)


@pytest.mark.parametrize(
    ("overrides", "env", "name", "why"),
    [
        ("", None, "native", "the env's own vector implementation"),
        ("env.action_repeat=2 ppo.total_steps=100", None, "sync", "too short"),
        (f"env.id={__name__}:Slow", None, "process", "enough for 2 workers"),
        (f"env.id={__name__}:Slow env.kwargs.global_noise=true", None, "sync", "global random"),
        (f"env.id={__name__}:Slow env.num_envs=1", None, "sync", "nothing to run in parallel"),
        ("", Slow, "sync", "may share state with your script"),
        ("env.id=tests.toy_envs:Counter", None, "sync", "too little to repay workers"),
        ("", lambda: gym.make_vec("CartPole-v1", 2), "vector", "the given CartPoleVectorEnv"),
    ],
)
def test_auto_picks_the_fastest_backend_that_keeps_the_envs_meaning(
    overrides, env, name, why, monkeypatch
):
    monkeypatch.setattr(machine, "usable_cpus", lambda: 2)
    with closing(make_agent("ppo.total_steps=1e5", overrides, env=env)) as agent:
        assert agent.collector.envs.name == name
        assert why in agent.collector.envs.reason
