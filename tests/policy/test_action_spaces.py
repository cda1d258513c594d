import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions as reference

from ppo import ConfigError, PPOWarning, load_policy
from ppo.policy.heads import action_head
from tests.harness import Recording, column, make_agent, tiny_config, trained
from tests.mixed_envs import Sampler, play
from tests.random_spaces import leaves, random_space
from tests.toy_envs import Aiming, Counter

BOX = spaces.Box(-1, 1, (2,))
STD = "ppo.std={decay_type: trainable, initial_value: 0.7}"


def distribution(space, overrides=STD, batch=5):
    head = action_head(4, space, tiny_config(overrides).ppo)
    for parameter in head.parameters():
        parameter.data.normal_(std=0.3)
    return head(torch.randn(5, 4).repeat(batch // 5, 1))


@pytest.mark.filterwarnings("ignore:.*has no effect", "ignore:.*not in the vocabulary")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(6, 24))]
)
def test_any_spaces_train_and_every_action_is_a_member_also_when_loaded(seed):
    def make():
        return Sampler(random_space(100 + seed, text=True), random_space(seed))

    style = ["ppo.std=30", "ppo.distribution=squashed ppo.sde_steps=2", "ppo.distribution=beta"]
    options = f"ppo.total_steps=64 ppo.entropy_coef=0.1 env.markov_length={1 + seed % 2}"
    text = "network.tokens=characters network.max_tokens=6 network.vocabulary=[a, B]"
    agent = trained(options, text, style[seed % 3], env=make)
    assert np.isfinite(column(agent.run_dir, "loss_total")).all()
    policy, env = load_policy(agent.run_dir), make()
    assert play(policy, env, 1) == play(policy, env, 1, deterministic=False) == 3
    for action, part in leaves(env.actions[-1], env.action_space):
        if not isinstance(part, spaces.Discrete):
            assert (action.shape, action.dtype) == (part.shape, part.dtype)
    policy.reset()
    actions = policy.act([env.observation_space.sample() for _ in range(4)])
    members = gym.vector.utils.iterate(gym.vector.utils.batch_space(env.action_space, 4), actions)
    pairs = [pair for member in members for pair in leaves(member, env.action_space)]
    assert len(pairs) == 4 * len(policy.decode.sizes)
    assert all(np.asarray(action) in part for action, part in pairs)


def test_multidiscrete_and_binary_match_torch():
    ours = distribution(spaces.MultiDiscrete([[2, 4, 1]]))
    theirs = [reference.Categorical(ours.probs[:, i, :n]) for i, n in enumerate([2, 4, 1])]
    actions = ours.sample()
    expected = sum(choice.log_prob(actions[:, i]) for i, choice in enumerate(theirs))
    torch.testing.assert_close(ours.log_prob(actions), expected)
    torch.testing.assert_close(ours.entropy(), sum(choice.entropy() for choice in theirs))

    ours = distribution(spaces.MultiBinary(3))
    theirs, actions = reference.Bernoulli(logits=ours.logits), ours.sample()
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions).sum(1))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1))


def test_squashed_and_beta_densities_match_torch():
    ours = distribution(BOX, f"{STD} ppo.distribution=squashed")
    normal, raw = reference.Normal(ours.mean, ours.std), ours.sample()
    theirs = reference.TransformedDistribution(normal, reference.TanhTransform())
    assert ours.log_prob(raw).allclose(theirs.log_prob(raw.tanh()).sum(1), atol=1e-3)
    assert ours.log_prob(torch.full((5, 2), 50.0)).isfinite().all()

    ours = distribution(BOX, "ppo.distribution=beta")
    beta, raw = reference.Beta(ours.alpha, ours.beta), ours.sample()
    theirs = reference.TransformedDistribution(beta, reference.AffineTransform(-1, 2))
    torch.testing.assert_close(ours.log_prob(raw), theirs.log_prob(raw).sum(1))
    torch.testing.assert_close((ours.mode, ours.std), (2 * beta.mean - 1, 2 * beta.stddev))


def test_beta_samples_have_its_mean_and_std():
    ours = distribution(BOX, "ppo.distribution=beta", batch=50_000)
    samples = ours.sample().view(-1, 5, 2)
    assert not samples.requires_grad
    assert samples.mean(0).allclose(ours.mean[:5], atol=0.02)
    assert samples.std(0).allclose(ours.std[:5], atol=0.02)


@pytest.mark.parametrize("style", ["gaussian", "squashed", "beta"])
def test_the_entropy_of_a_mixed_action_is_the_mean_surprise_of_its_samples(style):
    parts = [BOX, spaces.Discrete(3), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(2)]
    ours = distribution(spaces.Tuple(parts), f"{STD} ppo.distribution={style}", batch=100_000)
    surprise = -ours.log_prob(ours.sample()).view(-1, 5).mean(0)
    assert surprise.allclose(ours.entropy()[:5], atol=0.04)


def test_state_dependent_noise_has_the_density_that_is_learned_from():
    ours = distribution(BOX, f"{STD} ppo.sde_steps=4", batch=50_000)
    noise = (ours.explore(torch.randn(50_000, 5, 2)) - ours.mean).view(-1, 5, 2)
    assert noise.std(0).allclose(ours.std[:5], rtol=0.03)
    assert not ours.std[0].allclose(ours.std[1], rtol=0.01)


def test_state_dependent_noise_lasts_its_steps_and_ends_with_the_episode():
    make = Recording(lambda: Counter(length=6, slope=0, box=(-9, 9)))
    actions = make_agent("ppo.sde_steps=4 ppo.std=0.5", env=make).collect().actions[:12, :, 0]
    changes = (actions[1:] != actions[:-1]).all(1).nonzero().flatten() + 1
    assert changes.tolist() == [4, 6, 10]
    assert (actions[:, 0] != actions[:, 1]).all()


@pytest.mark.parametrize(
    "style", ["ppo.distribution=squashed", "ppo.distribution=beta", "ppo.sde_steps=4"]
)
def test_each_kind_of_noise_learns_to_aim(style):
    options = "env.num_envs=16 ppo.total_steps=4000 ppo.epochs=8 eval.episodes=100"
    decaying = "ppo.learning_rate={initial_value: 2e-2}"
    assert make_agent(options, decaying, style, env=Aiming).train().mean_return > -0.3


def test_settings_that_cannot_work():
    with pytest.raises(
        ConfigError, match=r"ppo\.distribution: beta needs actions with both bounds"
    ):
        make_agent("ppo.distribution=beta", env=lambda: Counter(box=(0, np.inf)))
    with pytest.raises(ConfigError, match=r"ppo\.sde_steps: needs ppo\.distribution"):
        make_agent("ppo.distribution=beta ppo.sde_steps=2")
    with pytest.warns(PPOWarning, match=r"ppo\.sde_steps has no effect"):
        make_agent("ppo.sde_steps=2")
    with pytest.raises(ConfigError, match=r"Text actions \(at 'say'\) are not supported"):
        make_agent(env=lambda: Sampler(action_space=spaces.Dict(say=spaces.Text(3))))
