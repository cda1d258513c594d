import gymnasium as gym
import pytest

from ppo import PPO, load_config
from ppo.config.defaults.resolve import EnvFacts, resolve_defaults
from ppo.config.loading import config_text
from tests.harness import trained


def resolved(overrides, image_side=0):
    facts = EnvFacts(True, False, True, image_side > 0, False, image_side, 0, None)
    return resolve_defaults(load_config(None, overrides.split()), facts)


def learning(config):
    ppo = config.ppo
    rate = config.initial_learning_rates[0]
    return ppo.rollout_steps, ppo.minibatch_size, ppo.epochs, rate, ppo.recompute_advantages


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("ppo.total_steps=5e4", (128, 64, 10, 1e-3, True)),
        ("", (256, 128, 10, 5e-4, True)),
        ("ppo.total_steps=1e6", (256, 128, 10, 5e-4, True)),
        ("ppo.total_steps=1e6 env.num_envs=1", (2048, 128, 10, 5e-4, True)),
        ("ppo.total_steps=1e6 env.num_envs=1000", (32, 1024, 10, 5e-4, True)),
        ("ppo.rollout_steps=4", (4, 32, 10, 5e-4, True)),
        ("ppo.total_steps=5e4 network.memory=gru", (128, 128, 10, 1e-3, False)),
    ],
)
def test_learning_defaults_follow_the_budget_and_the_number_of_envs(overrides, expected):
    assert learning(resolved(overrides)) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("env.id=Pendulum-v1", (5e-4, 0.95, 0)),
        ("env.id=CartPole-v1", (1e-3, 0.9, 0.02)),
        ("env.id=FrozenLake-v1 ppo.total_steps=5e4", (2e-3, 0.8, 0.02)),
        ("env.id=Blackjack-v1", (1e-3, 0.8, 0.02)),
        ("env.id=Blackjack-v1 ppo.gae_lambda=0.95 ppo.entropy_coef=0", (1e-3, 0.95, 0)),
        ("env.id=CartPole-v1 network.memory=gru", (1e-3, 0.95, 0)),
    ],
)
def test_the_rate_the_trace_and_the_entropy_bonus_follow_the_spaces(overrides, expected):
    agent = PPO(load_config(None, overrides.split()))
    agent.close()
    config, bonus = agent.config, agent.scheduled.schedulers["entropy_coef"]
    assert (config.initial_learning_rates[0], config.ppo.gae_lambda, bonus.value) == expected
    assert bonus.value_at(config.iterations) == 0


def test_a_saved_run_gets_no_bonus_that_it_was_not_trained_with():
    first = trained("ppo.entropy_coef=0 ppo.gae_lambda=0.95")
    again = PPO.resume(first.run_dir, ["ppo.total_steps=160"])
    again.close()
    assert (again.config.ppo.entropy_coef, again.config.ppo.gae_lambda) == (0, 0.95)


@pytest.mark.parametrize(
    ("overrides", "rate"),
    [
        ("ppo.total_steps=1e6", 2.5e-4),
        ("ppo.total_steps=5e5", 1e-3),
        ("ppo.total_steps=5e5 ppo.defaults=1", 2.5e-4),
    ],
)
def test_large_images_get_the_settings_of_atari_with_a_higher_rate_in_short_runs(overrides, rate):
    assert learning(resolved(overrides, image_side=84)) == (128, 256, 4, rate, False)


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
    assert learning(agent.config) == (128, 64, 10, 1e-3, True)


def test_a_vector_envs_own_size_counts():
    agent = PPO({"ppo": {"total_steps": 50_000}}, env=gym.make_vec("Pendulum-v1", 2))
    agent.close()
    assert agent.config.ppo.rollout_steps == 512
