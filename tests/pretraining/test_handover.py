import re

import pytest
import torch

from ppo import PPO, PPOWarning, load_config
from tests.harness import column, make_agent, same_weights, tiny_config, trained, weights
from tests.toy_envs import Counter

PENDULUM = "env.id=Pendulum-v1"
CHILD = f"{PENDULUM} run.init_from=parent"


@pytest.fixture
def parent():
    std = "ppo.std.decay_type=trainable ppo.std.initial_value=0.01"
    return trained(PENDULUM, std, "ppo.normalize_rewards=false run.dir=parent")


@pytest.mark.parametrize("engine", ["eager", "auto"])
def test_only_the_critic_learns_at_first_and_then_the_rate_rises(parent, engine):
    keys = (
        "handover.critic_warmup=64 ppo.total_steps=160 ppo.learning_rate=1e-3 ppo.weight_decay=0.1"
    )
    agent = make_agent(CHILD, keys, f"run.engine={engine}")
    network = agent.network
    before = weights(network.policy_body), weights(network.action_head), weights(network.value_body)
    agent.train(steps=64)
    after = weights(network.policy_body), weights(network.action_head), weights(network.value_body)
    assert list(map(same_weights, before, after)) == [True, True, False]
    agent.train()
    assert not same_weights(before[0], weights(network.policy_body))
    assert column(agent.run_dir, "schedule_learning_rate") == [0, 0, 5e-4, 1e-3, 1e-3]


def test_a_resume_within_the_warm_up_is_exact(parent):
    whole = trained(CHILD, "handover.critic_warmup=48")
    cut = make_agent(CHILD, "handover.critic_warmup=48")
    cut.train(steps=32)
    cut.close()
    resumed = PPO.resume(cut.run_dir)
    resumed.train()
    assert same_weights(weights(resumed.policy), weights(whole.policy))


def test_an_adaptive_rate_does_not_soar_while_the_policy_is_held(parent):
    rate = "ppo.learning_rate.decay_type=adaptive ppo.learning_rate.initial_value=1e-4"
    run = trained(CHILD, rate, "handover.critic_warmup=64").run_dir
    assert column(run, "schedule_learning_rate") == [0, 0, 5e-5, 1e-4]


def test_a_trained_policy_is_protected_by_default(parent):
    agent = make_agent(CHILD, "ppo.total_steps=1000")  # 32 rollouts
    config = agent.config
    assert (config.handover.freeze_normalizer, config.handover.critic_warmup) == (True, 3 * 32)
    assert (config.initial_learning_rates, config.ppo.target_kl) == ((5e-5, 1e-3), 0.02)
    assert not config.ppo.normalize_rewards
    assert agent.network.action_head.log_std.exp().item() == pytest.approx(0.05)
    # The parent's config.yaml writes every key, but leaves the hand-over open.
    again = PPO(load_config("parent/config.yaml", ["run.init_from=parent", "ppo.total_steps=1000"]))
    assert again.config.handover == config.handover


def test_in_another_env_the_normalizer_and_the_policy_learn_as_usual(parent):
    agent = trained(CHILD, "env.kwargs.g=5")
    assert agent.policy.normalizer.count == 2 * parent.policy.normalizer.count
    assert agent.config.initial_learning_rates == parent.config.initial_learning_rates


def test_an_env_without_a_name_or_a_parent_that_has_seen_nothing_is_not_frozen():
    parent = trained(env=lambda: Counter(offset=5))
    assert not make_agent(
        f"run.init_from={parent.run_dir}", env=lambda: Counter()
    ).config.handover.freeze_normalizer
    make_agent().save("untrained.pt")
    assert trained("run.init_from=untrained.pt").policy.normalizer.count == 128


def test_the_config_of_a_run_from_before_the_hand_over_repeats_it(parent):
    file = trained(CHILD).run_dir / "config.yaml"
    file.write_text(re.sub(r"handover:\n(  .*\n)+", "", file.read_text()))
    assert not any(PPO(file).config.handover.model_dump().values())


def test_moments_for_each_frame_learn_as_shared_ones_do():
    stacks = (
        f"{PENDULUM} env.markov_length=2 env.markov_padding=mean env.kwargs.max_episode_steps=9"
    )
    shared, each = (trained(stacks, f"ppo.normalize_each_frame={x}").policy for x in (False, True))
    torch.testing.assert_close(each.normalizer.mean, shared.normalizer.mean.expand(2, 3))
    torch.testing.assert_close(weights(each.network), weights(shared.network))


def test_the_earlier_defaults_have_no_hand_over(parent):
    config = make_agent(CHILD, "ppo.defaults=1").config
    assert config.handover == tiny_config().handover
    assert (config.ppo.target_kl, config.initial_learning_rates[0]) == (None, 1e-3)


def test_keys_that_cannot_work_get_a_warning(parent):
    with pytest.warns(PPOWarning, match="handover keys have no effect"):
        agent = trained(PENDULUM, "handover.freeze_normalizer=true")
    assert agent.policy.normalizer.count == 128

    with pytest.warns(PPOWarning, match="the policy will not learn"):
        make_agent(CHILD, "handover.critic_warmup=128")

    class OneGroup(PPO):
        def build_optimizer(self, groups):
            return torch.optim.Adam(self.network.parameters())

    with pytest.warns(PPOWarning, match="critic gets no warm-up"):
        trained(CHILD, "handover.critic_warmup=64", cls=OneGroup)
