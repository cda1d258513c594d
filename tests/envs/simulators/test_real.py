"""The simulators themselves, wherever they are installed. The dev extra has none of them."""

import pytest

from ppo import PPO, load_config
from tests.harness import needs, results

pytestmark = pytest.mark.filterwarnings("ignore:The env gives no final observation")


def mjlab_for_rsl_rl():
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg("Mjlab-Cartpole-Balance")
    config.scene.num_envs, config.episode_length_s = 4, 0.5
    return RslRlVecEnvWrapper(ManagerBasedRlEnv(config, "cpu"))


def wrapped_brax():
    from brax import envs

    return envs.create("fast", batch_size=4, episode_length=10)


def maniskill_vector_env():
    import mani_skill.envs  # noqa: F401
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    return ManiSkillVectorEnv("PickCube-v1", 1, record_metrics=True, max_episode_steps=10)


def case(module, env_id, kwargs="{}", count=4):
    return pytest.param(env_id, kwargs, count, marks=needs(module), id=f"{env_id} {kwargs}")


@pytest.mark.parametrize(
    ("env_id", "kwargs", "count"),
    [
        case("mjlab", "Mjlab-Cartpole-Balance", "{episode_length_s: 0.5}"),
        case("mjlab", "Mjlab-Cartpole-Balance", "{episode_length_s: 0.5, auto_reset: false}"),
        case("mjlab", f"{__name__}:mjlab_for_rsl_rl"),
        case("brax", "brax/fast", "{episode_length: 10}"),
        case("brax", f"{__name__}:wrapped_brax"),
        case("mujoco_playground", "playground/CartpoleBalance", "{episode_length: 10}"),
        case("mani_skill", f"{__name__}:maniskill_vector_env", count=1),
    ],
)
def test_episodes_of_ten_steps_are_staggered_scored_and_logged(env_id, kwargs, count):
    overrides = [f"env.id={env_id}", f"env.kwargs={kwargs}", f"env.num_envs={count}"]
    overrides += ["ppo.rollout_steps=30", "ppo.total_steps=1", "run.verbose=false"]
    agent = PPO(load_config(None, overrides))
    assert agent.train().lengths == [10] * count
    row = results(agent.run_dir)[-1]
    # Every env ends three episodes, and all but one env begin with a shortened one.
    assert (float(row["train_length"]), float(row["train_episodes"])) == (10, 2 * count + 1)
    sums = [row.get(f"simulator_episode_{name}") for name in ("sum_reward", "return")]
    if total := next(filter(None, sums), None):
        assert float(total) == pytest.approx(float(row["train_return"]), rel=1e-4)
    else:
        assert float(row["simulator_Episode_Termination_time_out"]) >= 1
