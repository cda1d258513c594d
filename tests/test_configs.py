import importlib.util
import math
import re

import pytest

from ppo import PPO, load_config
from ppo.config.loading import shipped_configs
from tests.harness import column

# What a config's env needs, by the extra that its comment names.
MODULES = {"atari": "ale_py", "box2d": "Box2D", "minigrid": "minigrid", "mujoco": "mujoco"}
MODULES |= {"pettingzoo": "mpe2"}
# A simulator takes minutes to start; tests/envs/simulators has those that are installed.
SIMULATOR = re.compile("(brax|isaaclab|maniskill|mjlab|playground) extra")


def config_case(name):
    """Other configs stand for these: hopper, breakout and minigrid_gotodoor."""
    repeats = name in ("ant", "halfcheetah", "humanoid", "walker2d", "pong", "minigrid_doorkey")
    return pytest.param(name, marks=[pytest.mark.soak] if repeats else [])


@pytest.mark.filterwarnings("ignore:.*were cut off", "ignore:The old environment creation API")
@pytest.mark.parametrize("name", [config_case(name) for name in shipped_configs()])
def test_a_shipped_config_trains_for_two_iterations(name):
    text, config = shipped_configs()[name].read_text(), load_config(name)
    if SIMULATOR.search(text):
        pytest.skip("needs a simulator")
    for extra, module in MODULES.items():
        if f"{extra} extra" in text and not importlib.util.find_spec(module):
            pytest.skip(f"needs the {extra} extra")
    overrides = ["ppo.epochs=1", "eval.episodes=1", "eval.test_episodes=1", "run.verbose=false"]
    overrides += ["eval.max_episode_steps=20", "env.workers=1"]
    if config.env.atari:  # whole rollouts of these take many seconds
        overrides += ["env.num_envs=2", "ppo.rollout_steps=8", "ppo.minibatch_size=16"]
    if "pettingzoo extra" in text:  # as do those of these
        overrides += ["env.num_envs=16", "ppo.rollout_steps=8", "ppo.minibatch_size=64"]
    steps = 2 * load_config(name, overrides).rollout_size
    agent = PPO(load_config(name, [*overrides, f"ppo.total_steps={steps}"]))
    agent.train()
    losses = column(agent.run_dir, "loss_total")
    assert len(set(losses)) == 2
    assert all(map(math.isfinite, losses))
    if config.env.atari:
        assert agent.collector.envs.name == "native"
        assert agent.samples.states.shape == (16, 4, 84, 84)


@pytest.mark.parametrize(
    ("name", "steps", "score"),
    [
        ("cartpole", 20_000, 200),
        pytest.param("cartpole", 50_000, 400, marks=pytest.mark.soak),
        pytest.param("pendulum_annealed", 100_000, -600, marks=pytest.mark.soak),
    ],
)
def test_shipped_configs_make_progress_in_a_short_run(name, steps, score):
    short = [f"ppo.total_steps={steps}", "eval.every=1e9", "eval.test_episodes=8"]
    agent = PPO(load_config(name, short))
    assert agent.train().mean_return > score > column(agent.run_dir, "eval_return")[0]
