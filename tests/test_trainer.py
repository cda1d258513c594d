import math
import random

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR

from ppo import PPO, Batch, CustomLRScheduler, Output, PPOError, PPOWarning, seed_everything
from ppo.policy.distributions import Categorical
from tests.harness import column, make_agent, same_weights, trained, weights
from tests.toy_envs import Aiming, Counter, Delayed, Matching


def hand_made_step(overrides):
    """One step on four samples whose ratios are 1.5, 1.5, 0.5 and 0.5."""
    agent = make_agent(overrides)
    probabilities = torch.tensor([[0.75, 0.25]] * 4, requires_grad=True)
    values = torch.tensor([1.0, 1.0, 0.0, 3.0], requires_grad=True)
    agent.network.forward = lambda states: Output(Categorical(probabilities.log()), values)
    agent._PPO__samples = Batch(
        indices=torch.arange(4),
        states=torch.zeros(4, 1, 4),
        actions=torch.tensor([0, 0, 1, 1]),
        old_log_probs=torch.tensor([0.5] * 4).log(),
        old_values=torch.tensor([0.0, 0.0, 0.0, 3.0]),
        advantages=torch.tensor([2.0, -1.0, 4.0, -3.0]),
        returns=torch.tensor([2.0, 0.0, 1.0, 0.0]),
        extras={},
    )
    step = agent.objective(torch.arange(4))
    step["loss/total"].backward()
    return {name: value.item() for name, value in step.items()}, probabilities.grad


def test_losses_agree_with_values_worked_out_by_hand():
    step, _ = hand_made_step("ppo.clip=0.2 ppo.value_coef=0.5 ppo.entropy_coef=0.1")
    policy = -(1.2 * 2 + 1.5 * -1 + 0.5 * 4 + 0.8 * -3) / 4
    value = 0.5 * (1 + 1 + 1 + 9) / 4
    entropy = -0.1 * 0.562335  # of (0.75, 0.25), in nats
    assert step["loss/policy"] == pytest.approx(policy, abs=1e-6)
    assert step["loss/value"] == pytest.approx(value)
    assert step["loss/entropy"] == pytest.approx(entropy)
    assert step["loss/total"] == pytest.approx(policy + value + entropy)
    assert step["update/approx_kl"] == pytest.approx(-math.log(1.5 * 0.5) / 2, rel=1e-5)
    assert step["update/clip_fraction"] == 1


def test_a_sample_that_has_moved_far_enough_gives_no_gradient():
    _, gradient = hand_made_step("ppo.clip=0.2 ppo.entropy_coef=0")
    assert (gradient.abs().sum(1) > 0).tolist() == [False, True, True, False]


def test_value_clipping_takes_the_worse_error():
    step, _ = hand_made_step("ppo.value_clip=0.5 ppo.value_coef=1")
    assert step["loss/value"] == pytest.approx((1.5**2 + 1 + 1 + 9) / 4)


@pytest.mark.parametrize("normalize", [True, False])
def test_advantage_normalisation(normalize):
    agent = make_agent(f"ppo.normalize_advantages={normalize}")
    agent.estimate(agent.collect())
    raw = (agent.samples.returns - agent.samples.old_values).numpy()
    expected = (raw - raw.mean()) / raw.std(ddof=1) if normalize else raw
    np.testing.assert_allclose(agent.samples.advantages, expected, atol=1e-5)


# With termination the critic cannot tell the five steps apart, so V = 1 + 0.9 x 0.8 x V.
@pytest.mark.parametrize(
    ("end", "value"), [("truncate", 10), ("terminate", 3.571), ("both", 3.571)]
)
def test_the_value_of_a_constant_reward(end, value):
    agent = trained(
        "network.policy=[] ppo.gamma=0.9 ppo.gae_lambda=0 ppo.normalize_rewards=false",
        "ppo.rollout_steps=5 ppo.total_steps=1000 ppo.epochs=8",
        "ppo.learning_rate={initial_value: 0.2}",
        env=lambda: Counter(length=5, end=end, slope=0),
    )
    assert agent.network(agent.collector.actor.peek()).value[0].item() == pytest.approx(
        value, rel=0.02
    )


@pytest.mark.parametrize("shared", [False, True])
def test_it_learns_a_discrete_task(shared):
    options = f"ppo.total_steps=1500 ppo.learning_rate=1e-2 network.shared={shared}"
    agent = trained(options, env=Matching)
    assert agent.policy.act([-1, 0, 1]).tolist() == [-1, 0, 1]
    assert agent.evaluate(20).success_rate == 1


def test_a_markov_state_solves_what_one_observation_cannot():
    options = "ppo.total_steps=3000 ppo.learning_rate=1e-2 eval.test_episodes=60"
    scores = [make_agent(options, f"env.markov_length={n}", env=Delayed).train() for n in (1, 2)]
    assert scores[0].mean_return < 0.6
    assert scores[1].mean_return == 1


@pytest.mark.parametrize(
    "std",
    [
        pytest.param("0.2", marks=pytest.mark.soak),
        "{initial_value: 0.5, min_value: 0.1}",
        pytest.param("{decay_type: trainable, initial_value: 0.5}", marks=pytest.mark.soak),
        "{decay_type: trainable, initial_value: 0.5, state_dependent: true}",
    ],
)
def test_it_learns_a_continuous_task_with_every_kind_of_std(std):
    options = "ppo.total_steps=4096 ppo.rollout_steps=64 ppo.learning_rate={initial_value: 1e-2}"
    agent = trained(options, f"ppo.std={std} ppo.epochs=5", env=Aiming)
    actions = agent.policy.act([[999.25], [1000], [1000.75]]).ravel()
    assert actions.tolist() == pytest.approx([52, 55, 58], abs=0.5)
    assert column(agent.run_dir, "policy_std")[-1] < 0.3


def test_schedules_step_once_per_iteration_and_reach_the_step():
    class Agent(PPO):
        used = ()

        def on_iteration_start(self):
            self.used += (self.scheduled["clip"].item(),)

    agent = trained(
        "env.id=Pendulum-v1 ppo.clip={initial_value: 0.4} ppo.std={initial_value: 2}",
        "ppo.entropy_coef={decay_type: exponential, initial_value: 8, decay_rate: 0.5}",
        cls=Agent,
    )
    run = agent.run_dir
    assert agent.used == pytest.approx([0.4, 0.3, 0.2, 0.1])
    assert column(run, "schedule_clip") == pytest.approx(agent.used)
    assert column(run, "policy_std") == pytest.approx([2, 1.5, 1, 0.5])
    entropies = [math.log(std * math.sqrt(2 * math.pi * math.e)) for std in (2, 1.5, 1, 0.5)]
    expected = [-coef * entropy for coef, entropy in zip((8, 4, 2, 1), entropies, strict=True)]
    assert column(run, "loss_entropy") == pytest.approx(expected, rel=1e-5)
    assert agent.network.action_head.log_std.exp().item() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("schedule", "kind", "rates"),
    [
        ("1e-4", type(None), [1, 1, 1, 1]),
        ("{initial_value: 1e-4}", LambdaLR, [1, 0.75, 0.5, 0.25]),
        ("{initial_value: 1e-4, decay_type: exponential}", ExponentialLR, [1, 0.9, 0.81, 0.729]),
        ("{initial_value: 1e-4, decay_type: cosine}", CustomLRScheduler, [1, 0.8536, 0.5, 0.1464]),
        ("{initial_value: 1e-4, decay_type: adaptive}", CustomLRScheduler, [1, 1.5, 2.25, 3.375]),
    ],
)
def test_every_learning_rate_scheduler_is_reachable_from_a_config(schedule, kind, rates):
    agent = trained(f"ppo.learning_rate={schedule}")
    assert type(agent.learning_rates.scheduler) is kind
    expected = [rate * 1e-4 for rate in rates]
    assert column(agent.run_dir, "schedule_learning_rate") == pytest.approx(expected, rel=1e-3)


def test_verbose_learning_rates_log_each_change(capsys):
    trained("ppo.learning_rate=0 ppo.value_learning_rate={initial_value: 4e-3, verbose: true}")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "value_learning_rate: 0.004 -> 0.003 after iteration 1"
    assert len(lines) == 4


@pytest.mark.parametrize("shared", [False, True])
def test_the_value_rate_moves_only_the_critic(shared):
    agent = make_agent(f"ppo.learning_rate=0 ppo.value_learning_rate=1e-2 network.shared={shared}")
    before = weights(agent.network)
    agent.train()
    moved = {
        name for name, now in agent.network.state_dict().items() if not now.equal(before[name])
    }
    assert moved == {name for name in before if name.startswith("value_")}


def test_the_kl_target_stops_an_update_before_the_step_that_passes_it():
    options = "ppo.total_steps=32 ppo.learning_rate=0.1"
    stopped = trained(options, "ppo.epochs=9 ppo.target_kl=1e-5")
    assert column(stopped.run_dir, "update_epochs") == [1]
    one_epoch = trained(options, "ppo.epochs=1")
    assert same_weights(stopped.policy.state_dict(), one_epoch.policy.state_dict())
    assert column(trained(options, "ppo.epochs=9").run_dir, "update_epochs") == [9]


def test_the_ratio_is_one_while_observations_drift_and_the_rate_is_zero():
    class Agent(PPO):
        worst = 0.0

        def policy_loss(self, batch, output):
            self.worst = max(self.worst, (output.ratio - 1).abs().max().item())
            return super().policy_loss(batch, output)

    options = "ppo.learning_rate=0 ppo.minibatch_size=8"
    agent = make_agent(options, cls=Agent, env=lambda: Counter(length=150, box=(-1, 1)))
    agent.network.action_head.mean.weight.data *= 100
    agent.train()
    assert agent.worst < 1e-5
    assert agent.policy.normalizer.mean.item() == pytest.approx(31.5)


def test_dropout_is_warned_of_once():
    agent = make_agent("ppo.learning_rate=1e-2")
    agent.network.policy_body.append(torch.nn.Dropout(0.5))
    with pytest.warns(PPOWarning, match="ratio is not 1") as caught:
        agent.train()
    assert len(caught) == 1


def test_65_samples_in_minibatches_of_64():
    agent = trained("env.num_envs=1 ppo.rollout_steps=65 ppo.minibatch_size=64")
    assert np.isfinite(column(agent.run_dir, "loss_total")).tolist() == [True, True]


def test_rewards_can_be_clipped_for_learning_alone():
    options = "ppo.reward_clip=1 ppo.normalize_rewards=false ppo.gamma=0"
    agent = trained(options, env=lambda: Counter(reward=-7))
    assert agent.samples.returns.tolist() == pytest.approx([-1] * 32)
    assert set(column(agent.run_dir, "train_return")) == {-21}


def test_explained_variance():
    agent = trained("ppo.total_steps=32")
    returns, values = agent.samples.returns.numpy(), agent.samples.old_values.numpy()
    expected = 1 - np.var(returns - values) / np.var(returns)
    assert column(agent.run_dir, "update_explained_variance") == pytest.approx([expected], abs=1e-5)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_the_same_seed_gives_the_same_run_even_when_agents_interleave(env_id):
    agents = [make_agent(f"env.id={env_id} run.seed={seed}") for seed in (3, 3, 4)]
    scores = [agent.train() for agent in agents]
    first, second, other = (agent.policy.state_dict() for agent in agents)
    assert scores[0] == scores[1]
    assert same_weights(first, second)
    assert not same_weights(first, other)


def test_seed_everything():
    def draw(seed):
        seed_everything(seed)
        return np.array([random.random(), np.random.rand(), torch.rand(()).item()])

    assert (draw(np.int64(1)) == draw(1)).all()
    assert (draw(1) != draw(2)).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("ppo.std=1", "ppo.std has no effect"),
        ("env.id=FrozenLake-v1 ppo.normalize_observations=true", "observations has no effect"),
        ("ppo.minibatch_size=33", "so it is lowered to 32"),
    ],
)
def test_no_key_is_silently_ignored(overrides, message):
    with pytest.warns(PPOWarning, match=message):
        make_agent(overrides)


def test_an_agent_trains_once():
    with pytest.raises(PPOError, match="already trained"):
        trained().train()


def test_schedules_wait_for_an_iteration_without_an_update():
    """Under torchrun the steps can advance while one rank has no transition to learn from."""
    agent = make_agent("ppo.learning_rate={decay_type: adaptive, initial_value: 1e-3}")
    agent.prepare()
    agent.steps = 32
    agent.step_schedules({})
    assert agent.scheduled.iteration == 0
    agent.step_schedules({"update/approx_kl": 0.01})
    assert agent.scheduled.iteration == 1
