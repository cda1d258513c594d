import json
import math

import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from ppo import (
    PPO,
    ActorCritic,
    ConfigError,
    NonFiniteError,
    Output,
    PPOError,
    PPOWarning,
    generalized_advantages,
    load_policy,
)
from ppo.__main__ import main
from tests.costly_envs import TAUGHT, Shop, Toll
from tests.crashes import resumes_exactly
from tests.harness import column, make_agent, results, same_weights, trained, weights

pytestmark = pytest.mark.usefixtures("warm_processes")

TOLL = "env.id=tests.costly_envs:Toll ppo.rollout_steps=8 ppo.critics.cost.info_key=parts.cost"
RAW = "ppo.normalize_rewards=false ppo.normalize_advantages=false ppo.normalize_observations=false"
NAN = math.nan


def estimated(*overrides, **arguments):
    agent = make_agent(TOLL, *overrides, **arguments)
    agent.prepare()
    rollout = agent.collect()
    agent.estimate(rollout)
    return agent, rollout


def vector_env(mode):
    return SyncVectorEnv([Toll, Toll], autoreset_mode=AutoresetMode(mode))


@pytest.mark.parametrize("backend", ["sync", "process", "SameStep", "Disabled", "NextStep"])
def test_infos_hold_each_steps_own_value_on_every_backend(backend):
    if backend.islower():
        agent = make_agent(TOLL, f"env.backend={backend} env.workers=1 ppo.rollout_steps=9")
    else:
        agent = make_agent(TOLL, "ppo.rollout_steps=9", env=vector_env(backend))
    rollout = agent.collect()
    agent.close()
    costs = rollout.infos["parts.cost"][:, 1][rollout.valid[:, 1]][:7]
    torch.testing.assert_close(costs, torch.tensor([10, NAN, 30, 10, NAN, 30, 40]), equal_nan=True)


def test_a_key_that_holds_the_dots_itself_is_found():
    class Flat(Toll):
        def step(self, action):
            return *super().step(action)[:4], {"a.b": 1, "c": {"d.e": 2}, "f": 7}

    rollout = make_agent("env.info_keys=[a.b, c.d.e, f.g]", env=Flat).collect()
    assert [rollout.infos[key][0, 0].item() for key in ("a.b", "c.d.e")] == [1, 2]
    assert rollout.infos["f.g"].isnan().all()


def test_an_action_repeat_sums_a_stream_as_it_does_the_reward():
    _, rollout = estimated("env.action_repeat=3")
    assert rollout.critics["cost"].raw_rewards[:3, 0].tolist() == [40, 40, 40]


def value_of(agent, age):
    return agent.network(torch.tensor([[[float(age)]]])).critic_values["cost"].item()


def advantages_by_hand(agent, episodic=True, bootstrap=True, gamma=0.5, gae_lambda=0.8):
    """Those of eight steps: an episode that terminates, one that times out, and a first step."""
    ages, costs = [0, 1, 2, 0, 1, 2, 3, 0], [10, 0, 30, 10, 0, 30, 40, 10]
    advantages, later = [], 0.0
    for t in reversed(range(8)):
        following, goes_on = value_of(agent, ages[t] + 1), t not in (2, 6)
        if not goes_on and not episodic:
            following, goes_on = value_of(agent, 0), True
        elif t == 2 or (t == 6 and not bootstrap):
            following = 0.0
        error = costs[t] + gamma * following - value_of(agent, ages[t])
        later = error + gamma * gae_lambda * later * goes_on
        advantages.insert(0, later)
    return advantages


@pytest.mark.parametrize("keys", [{}, {"episodic": False}, {"bootstrap": False}])
def test_a_streams_advantages_are_those_worked_out_by_hand(keys):
    own = [f"ppo.critics.cost.{key}={value}" for key, value in keys.items()]
    agent, rollout = estimated(RAW, "ppo.critics.cost={gamma: 0.5, gae_lambda: 0.8}", *own)
    stream = rollout.critics["cost"]
    assert stream.advantages[:, 0].tolist() == pytest.approx(advantages_by_hand(agent, **keys))
    assert agent.samples.critic_returns["cost"].equal((stream.advantages + stream.values).flatten())


def test_a_continuing_return_passes_over_the_steps_that_only_reset():
    keys = "ppo.critics.cost={gamma: 0.5, gae_lambda: 0.8, episodic: false} ppo.rollout_steps=10"
    agent, rollout = estimated(RAW, keys, env=vector_env("NextStep"))
    found = rollout.critics["cost"].advantages[:, 0][rollout.valid[:, 0]]
    assert found.tolist() == pytest.approx(advantages_by_hand(agent, episodic=False))


@pytest.mark.parametrize("scaled_reward", [True, False])
@pytest.mark.parametrize("scaled_cost", [True, False])
def test_a_weight_gives_the_advantages_of_the_weighted_sum(scaled_reward, scaled_cost):
    agent = make_agent(
        TOLL,
        f"ppo.normalize_rewards={scaled_reward} ppo.critics.cost.normalize_rewards={scaled_cost}",
        "ppo.critics.cost.weight=-0.3 ppo.gae_lambda=0.9",
    )
    for head in agent.network.value_head, agent.network.critic_heads["cost_head"]:
        torch.nn.init.zeros_(head.weight)
    agent.prepare()
    rollout = agent.collect()
    summed, zeros = (
        rollout.rewards - 0.3 * rollout.infos["parts.cost"].nan_to_num(),
        0 * rollout.values,
    )
    expected = generalized_advantages(
        summed, zeros, zeros, rollout.terminated, rollout.truncated, 0.99, 0.9
    ).flatten()
    agent.estimate(rollout)
    torch.testing.assert_close(
        agent.samples.advantages, (expected - expected.mean()) / expected.std()
    )


@pytest.mark.filterwarnings("ignore:.*never changed")
@pytest.mark.parametrize(("weight", "good"), [(0, 2), (-0.01, 1), (-0.1, 0)])
def test_the_policy_learns_the_best_good_at_that_price_and_the_head_its_cost(weight, good):
    agent = trained(
        f"ppo.critics.cost={{info_key: cost, weight: {weight}}} ppo.total_steps=2048",
        "ppo.learning_rate=1e-2 ppo.entropy_coef=0 env.num_envs=4",
        env=Shop,
    )
    policy = load_policy(agent.run_dir)
    assert policy.act([1.0]) == good
    assert policy.value([1.0], critic="cost") == pytest.approx(Shop.COSTS[good], abs=60)
    assert policy.value([1.0]) == pytest.approx(Shop.REWARDS[good], abs=0.5)


def test_streams_are_logged_in_training_and_in_evaluation(capsys):
    schedule = "ppo.critics.cost.weight.points=[[0, 0], [1, -4]]"
    agent = trained(TOLL, schedule, "ppo.rollout_steps=7 ppo.total_steps=56 eval.every=14")
    run = agent.run_dir
    assert column(run, "train_return_cost") == [60] * 4  # episodes of 40 and of 80
    assert column(run, "train_reward_per_step_cost") == pytest.approx([120 / 7] * 4)
    assert column(run, "info_parts.cost") == [24] * 4
    assert column(run, "schedule_cost_weight") == [0, -1, -2, -3]
    assert set(column(run, "eval_return_cost")) <= {40, 80}
    assert set(column(run, "eval_info_parts.cost")) <= {20, 80 / 3}
    assert {"loss_value_cost", "update_explained_variance_cost"} <= results(run)[0].keys()
    assert main(["evaluate", str(run), "--json", "env.kwargs.price=1"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert (scored["critic_returns"], scored["info"]) == ({"cost": [4, 4]}, {"parts.cost": 2})


def test_a_critic_learns_although_losses_is_replaced_and_its_term_can_be_replaced_too():
    class OwnLosses(PPO):
        def losses(self, batch, output):
            return {"policy": self.policy_loss(batch, output)}

    class OwnTerm(PPO):
        def losses(self, batch, output):
            return super().losses(batch, output) | {"value/cost": 0 * output.value.mean()}

    for kind, learns in (OwnLosses, True), (OwnTerm, False):
        agent = make_agent(TOLL, cls=kind)
        before = weights(agent.network.critic_heads)
        agent.train()
        assert same_weights(before, weights(agent.network.critic_heads)) != learns


def test_recomputed_advantages_renew_the_streams_targets():
    agent, rollout = estimated(RAW, "ppo.recompute_advantages=true ppo.learning_rate=0.05")
    before = agent.samples.critic_returns["cost"].clone()
    agent.update(rollout)
    moved = (agent.samples.critic_returns["cost"] != before).view(8, 2)[:, 0]
    assert moved.tolist() == [True, True, False, True, True, True, True, True]  # but a last step's


def test_a_run_with_everything_resumes_exactly():
    resumes_exactly(TAUGHT, "network.memory=gru")


@pytest.mark.parametrize(
    "options", [f"{TAUGHT} env.kwargs.length=5 network.memory={m}" for m in ("null", "lstm")]
)
def test_the_fused_engine_scores_and_updates_as_the_eager_one(options):
    fused, eager = (make_agent(options, f"run.engine={name}") for name in ("fused", "eager"))
    rollout = eager.collect()
    fused.policy.load_state_dict(eager.policy.state_dict())
    for agent in fused, eager:
        torch.manual_seed(0)
        agent.on_train_start()
        agent.prepare()
        own = rollout.to(agent.device)
        own.score(agent._PPO__parts.scorer)
        agent.estimate(own)
        agent.update(own)
    assert fused.engine.name == fused._PPO__parts.scorer.engine.name == "fused"
    torch.testing.assert_close(weights(fused.network), weights(eager.network), atol=1e-5, rtol=1e-3)


def test_a_new_run_may_add_or_drop_a_critic_but_a_resume_may_not():
    parent = trained(TOLL)
    child = make_agent(TOLL, f"run.init_from={parent.run_dir} ppo.critics.a.info_key=parts.cost")
    old, new = weights(parent.network), weights(child.network)
    assert same_weights(old, {name: new[name] for name in old})
    assert len(new) == len(old) + 2
    plain = make_agent(TOLL, f"run.init_from={parent.run_dir} ppo.critics.cost=null")
    assert weights(plain.network).keys() < old.keys()
    with pytest.raises(ConfigError, match=r"ppo.critics: .*cannot change.*run.init_from"):
        PPO.resume(parent.run_dir, "ppo.critics.cost=null")


@pytest.mark.parametrize("make", [lambda: Toll(NAN), SyncVectorEnv([lambda: Toll(NAN)] * 2)])
def test_a_nan_in_a_stream_stops_the_run(make):
    with pytest.raises(NonFiniteError, match=r"critic reward/cost .* in env 0 at its step 1"):
        trained(TOLL, "eval.source=none", env=make)


def test_a_stream_that_never_appears_is_warned_of_at_once_and_at_the_end():
    with pytest.warns(PPOWarning, match="ppo.critics.cost.info_key is 'cost'") as caught:
        trained(TOLL, "ppo.critics.cost.info_key=cost")
    assert ["first rollout" in str(each.message) for each in caught] == [True, False]


class Forgetful(ActorCritic):
    def forward(self, states):
        output = super().forward(states)
        return Output(output.distribution, output.value)


@pytest.mark.parametrize(
    ("members", "overrides", "message"),
    [
        ({}, "ppo.critics.other={}", "ppo.critics.other: needs an info_key, or a subclass"),
        ({"compute_critic_rewards": lambda *_: None}, "", "returned, for cost, None, not a tensor"),
        ({"network_class": Forgetful}, "", r"Forgetful.forward\(\) must give critic_values\['cost"),
        (
            {"on_iteration_start": lambda self: self.scheduled["cost_weight"].fill_(NAN)},
            "",
            "ppo.critics.cost.weight: a hook has set it to nan",
        ),
        ({}, "ppo.critics.cost.wieght=1", "unknown key. Did you mean weight?"),
        ({}, "ppo.critics.cost={episodic: no, bootstrap: no}", "bootstrap: has no meaning"),
        ({}, "ppo.critics.cost.info_key=parts.note", r"info\['parts.note'\] .* one number"),
    ],
)
def test_mistakes_are_named(members, overrides, message):
    with pytest.raises(PPOError, match=message):
        trained(TOLL, overrides, cls=type("Agent", (PPO,), members))


def test_a_misspelt_weight_or_info_key_is_named():
    agent, rollout = estimated()
    with pytest.warns(PPOWarning, match="Did you mean cost_weight"):
        agent.scheduled["costs_weight"] = -1
    agent.scheduled["costs_weight"] = -2  # it is the subclass's own entry now
    assert (agent.scheduled["costs_weight"], agent.scheduled["cost_weight"]) == (-2, 0)
    for holder in rollout, agent.samples.select(torch.arange(2)):
        with pytest.raises(KeyError, match=r"env.info_keys.*parts.cost"):
            holder.infos["cost"]
