import copy
import multiprocessing
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from ppo import ConfigError
from ppo.arrays import named
from ppo.envs.opening import open_envs
from ppo.spaces.mask_format import RandomActions
from tests.harness import make_agent, python, same_weights, tiny_config, trained
from tests.mixed_envs import Sampler
from tests.toy_envs import Counter, Reporting

PROCESS = "env.backend=process env.workers=2 env.num_envs=3"
ONE_WORKER = f"{PROCESS} env.workers=1"  # each takes a while to start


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
    print(make_agent("{ONE_WORKER} env.id=Mine-v0 env.quiet=true", env=env).train().mean_return)
""")
    done = python("script.py")
    assert (done.stdout.splitlines(), done.stderr) == (["the script runs", "6.0", "6.0"], "")


def test_a_module_that_registers_its_env_does_so_quietly_in_a_worker(capfd):
    Path("registers.py").write_text("""
import gymnasium
from tests.toy_envs import Counter as World
gymnasium.register("Registered-v0", "registers:World")
""")
    assert make_agent(ONE_WORKER, "env.id=registers:Registered-v0").train().mean_return == 3
    assert capfd.readouterr().err == ""


def test_bad_input_is_still_bad_input():
    with pytest.raises(ConfigError, match=r"command line: env\.kwargs\.gravty"):
        make_agent(ONE_WORKER, "env.kwargs.gravty=1")
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot be sent to a worker"):
        make_agent(PROCESS, env=lambda: lock and Counter())


def test_parts_of_every_size_cross_the_shared_memory_unchanged():
    observations = spaces.Dict(
        flags=spaces.MultiBinary(3),
        exact=spaces.Box(-1, 1, (2, 3), np.float64),
        half=spaces.Box(-1, 1, (), np.float16),
        rewards=spaces.Discrete(5),  # named as a field of the step is
        words=spaces.Text(9),
    )
    actions = spaces.Tuple([spaces.MultiBinary(1), spaces.Box(-1, 1, (2,))])

    def build():
        return Sampler(copy.deepcopy(observations), actions)

    def play(backend):
        config = tiny_config(PROCESS, f"env.backend={backend}")
        draw = RandomActions(actions, 0)
        with closing(open_envs(config, 3, build)) as envs:
            seen = [envs.reset(0)]
            for _ in range(4):
                step = envs.step(draw(3, None))
                seen += [step.next_observations, step.observations, step.rewards, step.truncated]
        return [(part.dtype, part.tolist()) for batch in seen for part in named(batch).values()]

    assert play("process") == play("sync")
