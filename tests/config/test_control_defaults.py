import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

from ppo import PPO, ActorCritic, ConfigError, load_config, load_policy
from ppo.experiments.seeds import plan_seeds
from tests.harness import same_weights, trained, weights


class Robot(gym.Env):
    def __init__(self, actions=2, features=8):
        self.action_space = gym.spaces.Box(-1, 1, (actions,))
        self.observation_space = gym.spaces.Box(-1, 1, (features,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}


def agent_with(overrides="", cls=PPO):
    given = f"env.id={__name__}:Robot env.backend=sync ppo.defaults=2 {overrides}"
    agent = cls(load_config(None, given.split()))
    agent.close()
    return agent


def mechanisms(agent):
    """Name those of the additions of `ppo.defaults: 2` that are on."""
    ppo, network = agent.config.ppo, agent.config.network
    values = {
        "kl": ppo.kl_budget,
        "rate": ppo.value_learning_rate,
        "decay": ppo.weight_decay,
        "horizon": ppo.extend_horizon,
        "critic": network.value_layer_norm,
    }
    return " ".join(name for name, value in values.items() if value)


@pytest.mark.parametrize(
    ("actions", "features", "expected"),
    [
        (1, 3, (0.8, 0.995, 0.95, 0.009)),
        (4, 24, (0.6, 0.993, 0.9, 0.072)),
        (17, 348, (0.5, 0.99, 0.8, 0.3)),
    ],
)
def test_the_noise_the_horizon_and_the_decay_follow_the_sizes(actions, features, expected):
    ppo = agent_with(f"env.kwargs.actions={actions} env.kwargs.features={features}").config.ppo
    assert (ppo.std.initial_value, ppo.gamma, ppo.gae_lambda, ppo.weight_decay) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", "kl rate decay horizon critic"),
        ("ppo.learning_rate=3e-4", "horizon critic"),
        ("ppo.learning_rate=3e-4 ppo.kl_budget=0.01", "kl horizon critic"),
        ("ppo.gamma=0.99", "kl rate decay critic"),
        ("ppo.gae_lambda=0.95", "kl rate decay critic"),
        ("network.policy=[32]", "kl rate decay horizon"),
        ("network.activation=tanh", "kl rate decay horizon"),
        ("network.shared=true", "kl rate decay horizon"),
        ("env.kwargs.features=64", "kl rate decay horizon critic"),
        ("env.kwargs.features=65", "kl rate decay horizon"),
        ("env.kwargs.features=33 env.markov_length=2", "kl rate decay horizon"),
        ("ppo.defaults=1", ""),
        ("ppo.total_steps=150000", ""),
        ("network.memory=gru", ""),
        ("env.id=CartPole-v1", ""),
    ],
)
def test_no_default_changes_what_a_written_key_means(overrides, expected):
    assert mechanisms(agent_with(overrides)) == expected


class OwnRewards(PPO):
    def compute_rewards(self, rollout):
        return rollout.rewards


class OwnOptimizer(PPO):
    def build_optimizer(self, groups):
        return torch.optim.AdamW(self.network.parameters())


class OwnStreams(PPO):
    def compute_critic_rewards(self, rollout, name):
        return rollout.rewards


class OwnNetwork(PPO):
    class network_class(ActorCritic):
        pass


@pytest.mark.parametrize(
    ("cls", "expected"),
    [
        (OwnRewards, "kl rate decay critic"),
        (OwnStreams, "kl rate decay critic"),
        (OwnOptimizer, "horizon critic"),
        (OwnNetwork, "kl rate horizon"),
    ],
)
def test_no_default_works_against_a_subclass(cls, expected):
    assert mechanisms(agent_with(cls=cls)) == expected


def test_a_saved_run_and_its_children_keep_their_settings():
    run = trained("env.id=Pendulum-v1").run_dir
    with pytest.raises(ConfigError, match=r"ppo\.defaults.*cannot change"):
        PPO.resume(run, ["ppo.defaults=1"])
    resumed = PPO.resume(run, ["ppo.total_steps=1e6"])
    resumed.close()
    assert (mechanisms(resumed), resumed.config.ppo.gamma) == ("", 0.99)
    child = f"env.id=Pendulum-v1 run.init_from={run}"
    assert mechanisms(agent_with(child)) == "rate horizon"  # the hand-over has a rate of its own
    assert mechanisms(agent_with(f"{child} env.kwargs.g=5")) == "kl rate horizon"


def test_a_seed_that_has_not_begun_gets_the_defaults_that_it_was_planned_with():
    folder = plan_seeds(load_config(None, ["env.id=Pendulum-v1"]), [0, 1])
    (folder / "seed-1/config.yaml").write_text("env: {id: Pendulum-v1}")  # as a release wrote it
    for seed, expected in enumerate(["kl rate decay horizon critic", ""]):
        agent = PPO.resume(folder / f"seed-{seed}")
        agent.close()
        assert mechanisms(agent) == expected


def test_only_the_critic_gets_its_activation_and_layer_norm():
    agent = trained("network.value_activation=ReLU network.value_layer_norm=true")
    network = load_policy(agent.run_dir).network
    assert [type(layer) for layer in network.policy_body][1:] == [nn.Linear, nn.Tanh]
    assert [type(layer) for layer in network.value_body][1:] == [nn.Linear, nn.LayerNorm, nn.ReLU]
    assert same_weights(weights(network), weights(agent.network))


@pytest.mark.parametrize("override", ["value_activation=relu", "value_layer_norm=true"])
def test_a_shared_trunk_has_no_layers_for_those(override):
    with pytest.raises(ConfigError, match=rf"network\.{override.partition('=')[0]}.*shared"):
        load_config(None, ["network.shared=true", f"network.{override}"])


@pytest.mark.parametrize("override", ["value_activation=tanh", "value_layer_norm=true"])
def test_those_keys_give_a_camera_a_critic_of_its_own(override):
    agent = agent_with(f"env.id=benchmarks.study.tasks:Catch-v0 network.{override}")
    assert not load_config(agent.config.model_dump()).network.shared
