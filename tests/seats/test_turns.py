"""Returns and advantages of scripted games, worked out by hand.

A state's value is the number of moves so far, and gamma and lambda are 0.5.
"""

import pytest
import torch

from ppo import PPO, ActorCritic
from tests.harness import make_agent
from tests.toy_games import Move, ScriptedParallel, ScriptedTurns

PLAIN = (
    "env.num_envs=1 ppo.gamma=0.5 ppo.gae_lambda=0.5 ppo.normalize_observations=false "
    "ppo.normalize_rewards=false env.agents.identity=false eval.opponent=none env.info_keys=[time]"
)


class ValueIsTime(ActorCritic):
    def forward(self, states):
        output = super().forward(states)
        output.value = states[:, -1, 0]
        return output


class Known(PPO):
    network_class = ValueIsTime


def player(build, steps, *overrides):
    return make_agent(PLAIN, f"ppo.rollout_steps={steps}", *overrides, cls=Known, env=build)


def turns(agent):
    """Collect a rollout, and return each agent's turns as (time seen, reward, advantage)."""
    rollout = agent.collect()
    advantages, _ = agent.compute_advantages(rollout)
    table = torch.stack([rollout.observations[..., 0], rollout.rewards, advantages], -1)
    return {
        name: [tuple(turn) for turn in table[:, seat][rollout.valid[:, seat]].tolist()]
        for seat, name in enumerate(rollout.agents)
    }


DUEL = [
    Move("a", {"a": 1}),
    Move("b", {"a": 2, "b": 4}),
    Move("a", {"a": 8, "b": -8}, terminates="ab"),
]


@pytest.mark.parametrize("zeroes_sums", [True, False])
def test_a_turn_gathers_the_rewards_up_to_the_next_and_the_loser_gets_the_last(zeroes_sums):
    game = type("Game", (ScriptedTurns,), {"zeroes_sums": zeroes_sums})
    agent = player(lambda: game(DUEL), 3)
    # a: 3 + 0.5 * 2 - 0 = 4, and 8 - 2 = 6. So its first advantage is 4 + 0.25 * 6.
    assert turns(agent) == {"a": [(0, 3, 5.5), (2, 8, 6)], "b": [(1, -4, -5)]}
    assert agent.steps == 3
    metrics = agent.collector.take_metrics()
    assert (metrics["train/return"], metrics["train/length"]) == ((11 - 4) / 2, 3)


def test_what_reset_pays_counts_in_the_score():
    class WithStakes(ScriptedTurns):
        def reset(self, seed=None, options=None):
            super().reset()
            self._cumulative_rewards = {"a": -10, "b": -20}

    assert player(lambda: WithStakes(DUEL), 3).evaluate().mean_return == (11 - 4 - 30) / 2


def test_an_open_turn_waits_for_the_next_rollout():
    agent = player(lambda: ScriptedTurns(DUEL), 2)
    assert turns(agent) == {"a": [(0, 3, 4)], "b": []}  # from the state that a is about to act on
    assert turns(agent) == {"a": [(2, 8, 6)], "b": [(1, -4, -5)]}
    assert turns(agent) == {"a": [(0, 3, 5.5), (2, 8, 6)], "b": [(1, -4, -5)]}


def test_a_turn_before_an_open_one_bootstraps_from_that_one():
    moves = [Move("a", {"a": 1}), Move("a"), Move("b"), Move("b", {"a": 6}, terminates="ab")]
    agent = player(lambda: ScriptedTurns(moves), 1)
    found = [turns(agent)["a"] for _ in range(4)]
    assert found == [[(0, 1, 1.5)], [], [], [(1, 6, 5)]]
    agent = player(lambda: ScriptedTurns(moves), 3)
    assert turns(agent) == {"a": [(0, 1, 1.5)], "b": [(2, 0, -0.5)]}


def test_a_carried_turn_keeps_the_probability_with_which_it_was_chosen():
    agent = player(lambda: ScriptedTurns(DUEL), 2)
    agent.network.action_head.logits.weight.detach().zero_()
    agent.collect()
    agent.network.action_head.logits.bias.detach().copy_(torch.tensor([9.0, 1.0]).log())
    rollout = agent.collect()
    chances = rollout.log_probs[-1].exp().tolist()
    assert chances == pytest.approx([[0.9, 0.1][rollout.actions[-1, 0]], 0.5])


def test_agents_move_twice_join_late_leave_early_and_run_out_of_time():
    moves = [
        Move("a", {"a": 1}),
        Move(
            "a", {"b": 16}, joins="c"
        ),  # b has not acted, so that reward follows no move of its own
        Move("b", {"a": 2, "b": 4}, terminates="a"),
        Move("c", {"c": 8}, truncates="bc"),
    ]
    agent = player(lambda: ScriptedTurns(moves, "abc", first="ab"), 4)
    assert turns(agent) == {
        "a": [(0, 1, 1.5 + 0.25 * 1), (1, 2, 1)],
        "b": [(2, 4, 4 + 0.5 * 4 - 2)],
        "c": [(3, 8, 8 + 0.5 * 4 - 3)],
    }
    assert agent.collector.take_metrics()["train/return"] == pytest.approx((3 + 20 + 8) / 3)


def test_parallel_agents_get_the_reward_of_the_step_in_which_they_leave():
    moves = [
        Move(rewards={"a": 1, "b": 2}, terminates="a", joins="c"),
        Move(rewards={"b": 4, "c": 8}, truncates="bc"),
    ]
    agent = player(lambda: ScriptedParallel(moves, "abc", first="ab"), 2)
    assert turns(agent) == {
        "a": [(0, 1, 1)],
        "b": [(0, 2, 2.5 + 0.25 * 4), (1, 4, 4)],
        "c": [(1, 8, 8)],
    }


def test_info_and_stacked_frames_follow_each_seats_own_turns():
    moves = [Move("a"), Move("b"), Move("b"), Move("a"), Move("b", truncates="ab")]
    rollout = player(lambda: ScriptedTurns(moves), 5, "env.markov_length=2").collect()
    a, b = (rollout.valid[:, seat] for seat in (0, 1))
    assert rollout.states[a, 0, :, 0].tolist() == [[0, 0], [0, 3]]
    assert rollout.next_states[a, 0, :, 0].tolist() == [[0, 3], [3, 5]]
    assert rollout.states[b, 1, :, 0].tolist() == [[1, 1], [1, 2], [2, 4]]
    assert rollout.infos["time"][b, 1].tolist() == [2, 4, 5]
    assert rollout.steps[b, 1].tolist() == [2, 3, 5]


def test_the_memory_of_a_seat_is_that_of_its_own_turns_alone():
    moves = [Move("a"), Move("b"), Move("b"), Move("a"), Move("a", terminates="ab")]
    agent = make_agent(
        PLAIN, "ppo.rollout_steps=5 network.memory=lstm", env=lambda: ScriptedTurns(moves)
    )
    rollout, alone = agent.collect(), agent.policy.playing("a")
    expected = []
    for time in 0, 3, 4:
        expected.append(alone.value([time]))
        alone.act([time])
    assert rollout.values[rollout.valid[:, 0], 0].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_crash_drops_the_open_turns_and_truncates_those_before():
    class Fragile(ScriptedTurns):
        armed = False

        def step(self, action):
            if Fragile.armed and self.time == 2:
                Fragile.armed = False
                raise OSError("the board fell over")
            super().step(action)

    agent = player(lambda: Fragile(DUEL), 6, "env.max_restarts=1")
    Fragile.armed = True
    with pytest.warns(match="the board fell over"):
        found = turns(agent)
    assert found == {"a": [(0, 3, 4), (0, 3, 5.5), (2, 8, 6)], "b": [(1, -4, -5)]}
    assert agent.collector.take_metrics()["train/episodes"] == 1


def test_the_rewards_scale_is_that_of_each_seats_own_returns():
    agent = player(lambda: ScriptedTurns(DUEL), 2, "ppo.normalize_rewards=true")
    for _ in range(3):
        agent.estimate(agent.collect())
    returns = torch.tensor([3, 0.5 * 3 + 8, -4] * 2, dtype=torch.float64)
    assert float(agent.reward_scaler.moments.variance) == pytest.approx(returns.var(correction=0))
