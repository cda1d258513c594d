import gymnasium as gym
import pytest

from ppo import PPO, load_config
from ppo.config.defaults import EnvFacts, resolve_defaults
from ppo.config.loading import config_text


def resolved(overrides, image_side=0):
    facts = EnvFacts(True, True, image_side > 0, False, image_side, 0, None)
    return resolve_defaults(load_config(None, overrides.split()), facts)


def learning(config):
    ppo = config.ppo
    rate = config.initial_learning_rates[0]
    return ppo.rollout_steps, ppo.minibatch_size, ppo.epochs, rate, ppo.recompute_advantages


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("ppo.total_steps=5e4", (128, 64, 10, 2e-3, True)),
        ("", (256, 128, 10, 1e-3, True)),
        ("ppo.total_steps=1e6", (256, 128, 10, 5e-4, True)),
        ("ppo.total_steps=1e6 env.num_envs=1", (2048, 128, 10, 5e-4, True)),
        ("ppo.total_steps=1e6 env.num_envs=1000", (32, 1024, 10, 5e-4, True)),
        ("ppo.rollout_steps=4", (4, 32, 10, 1e-3, True)),
        ("ppo.total_steps=5e4 network.memory=gru", (128, 128, 10, 1e-3, False)),
    ],
)
def test_learning_defaults_follow_the_budget_and_the_number_of_envs(overrides, expected):
    assert learning(resolved(overrides)) == expected


def test_large_images_get_the_settings_of_atari():
    assert learning(resolved("ppo.total_steps=5e4", image_side=84)) == (128, 256, 4, 2.5e-4, False)


def test_a_written_key_stays_even_if_it_is_the_schemas_default():
    written = "ppo.rollout_steps=128 ppo.minibatch_size=128 ppo.learning_rate.initial_value=1e-3"
    config = resolved(f"{written} ppo.recompute_advantages=no eval.every=1e4 ppo.total_steps=1e6")
    assert (*learning(config), config.eval.every) == (128, 128, 10, 1e-3, False, 10_000)


@pytest.mark.parametrize(("steps", "every"), [(50_000, 10_000), (3_000_000, 300_000)])
def test_a_long_run_is_evaluated_ten_times(steps, every):
    assert resolved(f"ppo.total_steps={steps}").eval.every == every


def test_a_saved_config_keeps_its_settings_under_a_larger_budget(tmp_path):
    (file := tmp_path / "config.yaml").write_text(config_text(resolved("ppo.total_steps=5e4")))
    agent = PPO(load_config(file, ["env.id=Pendulum-v1", "ppo.total_steps=1e6"]))
    agent.close()
    assert learning(agent.config) == (128, 64, 10, 2e-3, True)


def test_a_vector_envs_own_size_counts():
    agent = PPO({"ppo": {"total_steps": 50_000}}, env=gym.make_vec("Pendulum-v1", 2))
    agent.close()
    assert agent.config.ppo.rollout_steps == 512
