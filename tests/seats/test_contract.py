"""Envs that bend or break PettingZoo's contract, and keys that do not fit a game."""

import re

import numpy as np
import pytest

from ppo import ConfigError, NonFiniteError, PPOError, PPOWarning
from ppo.config.agent_keys import AgentsConfig
from ppo.envs.games.casting import find_teams
from ppo.envs.games.lineup import Lineup
from ppo.seats.scores import is_zero_sum
from tests.harness import column, make_agent, read_json, trained
from tests.toy_games import Move, Nim, ScriptedParallel, ScriptedTurns

STEPS = [Move("a", {"a": 1}), Move("b", {"b": 2}, terminates="a"), Move("b", truncates="b")]
SIGNAL = "env.id=tests.toy_games:Signal"


def parallel(edit):
    """A parallel game whose results go through `edit(env, time, *the five dicts)`."""

    class Game(ScriptedParallel):
        def step(self, actions):
            result = super().step(actions)
            edit(self, self.time, *result)
            return result

    return lambda: Game(STEPS)


def turn_based(**members):
    return lambda: type("Game", (ScriptedTurns,), members)(STEPS)


def revive(env, time, observations, rewards, terminations, *_):
    if time == 3:
        env.agents, observations["a"], terminations["a"] = ["a"], [0], False


def keep_rewards(env, action):
    before = dict(env.rewards)
    ScriptedTurns.step(env, action)
    env.rewards |= {agent: reward for agent, reward in before.items() if reward}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (parallel(lambda e, t, o, r, *_: r.pop("b")), "'b' of env 0 has acted, but has no reward"),
        (parallel(lambda e, t, o, *_: o.pop("b")), "'b' of env 0 has no observation"),
        (parallel(lambda e, t, o, *_: t == 3 and o.pop("b")), "'b' .* without a last observation"),
        (parallel(lambda e, *_: e.agents.remove("b")), "'b' of env 0 has left env.agents"),
        (parallel(lambda e, *_: e.agents.append("z")), "'z' of env 0 is not in possible_agents"),
        (parallel(revive), "'a' of env 0 acts again"),
        (turn_based(_was_dead_step=lambda e, action: None), "'a' .* step.None. has left it"),
        (turn_based(step=keep_rewards), "'a' of env 0 has had 2 .* gives it 1"),
        (turn_based(_accumulate_rewards=lambda e: None), "'a' of env 0 has had 1 .* gives it 0"),
        (turn_based(action_space=lambda e, agent: 2), r"action_space\('a'\) gives 2"),
        (lambda: ScriptedTurns(STEPS, "aa"), "possible_agents is"),
        (
            lambda: type("Game", (Nim,), {"observe": lambda e, agent: None})(),
            "0 of env 0 has no observation",
        ),
    ],
)
def test_a_breach_names_the_agent_and_the_rule(build, message):
    with pytest.raises(PPOError, match=f"{message}.*PettingZoo's rule"):
        make_agent(env=build)


def test_a_mask_that_allows_nothing_names_the_agent():
    class Blocked(Nim):
        def step(self, action):
            super().step(action)
            if self.pile == 1:
                self.infos[self.agent_selection]["action_mask"] = [0, 0, 0]

    with pytest.raises(
        PPOError, match=r"Agent \d of env \d must act, but its info.* allows nothing"
    ):
        make_agent(env=Blocked)


def test_an_observation_that_does_not_fit_names_the_agent():
    with pytest.raises(PPOError, match=r"\['b'\] has shape \(2,\)"):
        make_agent(env=parallel(lambda e, t, o, *_: o.update(b=[1, 2])))


def test_finished_agents_may_stay_in_the_list_or_leave_without_a_last_turn():
    class Stays(ScriptedParallel):
        def step(self, actions):
            self.agents = list(actions)
            result = super().step(actions)
            self.agents = ["a", "b"]
            return result

    def leave_at_once(env):
        env.agents = [a for a in env.agents if not (env.terminations[a] or env.truncations[a])]

    for build in lambda: Stays(STEPS), turn_based(_deads_step_first=leave_at_once):
        result = make_agent(env=build).evaluate()
        assert (result.returns, result.lengths) == ([1.5, 1.5], [3, 3])


def test_a_reward_after_the_end_is_scored_with_a_warning():
    with pytest.warns(PPOWarning, match="'a' gets a reward after its episode has ended"):
        agent = make_agent(env=parallel(lambda e, t, o, r, *_: t == 3 and r.update(a=5)))
    assert agent.evaluate().mean_return == (1 + 5 + 2) / 2


@pytest.mark.parametrize("quantity", ["observation", "reward"])
def test_a_nan_report_names_the_agent(quantity):
    def spoil(env, time, observations, rewards, *_):
        if time == 2 and env in broken:
            {"observation": observations, "reward": rewards}[quantity]["b"] *= np.nan

    broken = []
    agent = make_agent(env=parallel(spoil))
    broken.append(agent.collector.envs.envs[1].env)
    with pytest.raises(NonFiniteError, match=f"{quantity} is NaN for b in env 1 at its step 2"):
        agent.train()
    assert read_json(agent.run_dir, "nan_report.json")["agents"] == ["b"]


def frozen_b():
    moves = [*[Move("a"), Move("b")] * 20, Move("a", terminates="ab")]
    observe = {"observe": lambda env, agent: [env.time * (agent == "a")]}
    return type("Game", (ScriptedTurns,), observe)(moves)


def test_a_stuck_agent_is_named_or_its_game_is_truncated():
    keys = "env.stuck.patience=3 env.num_envs=1 ppo.total_steps=16"
    with pytest.warns(
        PPOWarning, match="of b in env 0 has not changed for 3 of its turns.* step 7 "
    ):
        agent = trained(keys, env=frozen_b)
    assert read_json(agent.run_dir)["final"]["stuck_steps"] == 2 * 17
    agent = trained(keys, "env.stuck.action=truncate", env=frozen_b)
    assert column(agent.run_dir, "train_length") == [8]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("env.agents.groups={x: [speaker]}", "groups: leaves out listener"),
        ("env.agents.groups={x: [speaker, listner]}", "no agent 'listner'. Did you mean listener"),
        ("env.agents.groups={x: [speaker, listener]}", "groups.x: .* cannot share a policy"),
        ("env.agents.teams={x: [speaker], y: [speaker, listener]}", "listed 2 times"),
        ("env.agents.teams={x: [speaker, listener]} env.agents.self_play=true", "two teams"),
        ("env.agents.settings.speakr.ppo.epochs=1", "no policy 'speakr'. Did you mean speaker"),
        ("env.agents.settings.speaker.ppo.epoch=1", "speaker.ppo.epoch: unknown key"),
        ("env.agents.settings.speaker.ppo.rollout_steps=4", "the same for all policies"),
        ("env.agents.critic=shared network.shared=true", "network.shared: cannot be true"),
        ("env.wrappers=[TimeLimit]", "wrappers.0: is a Gymnasium wrapper"),
        ("env.action_repeat=2", "env.action_repeat: needs an env with one agent"),
        ("env.id=CartPole-v1 env.agents.self_play=true", "self_play: needs a PettingZoo env"),
        ("env.id=CartPole-v1 eval.opponent=random", "opponent: needs a PettingZoo env"),
    ],
)
def test_a_key_that_does_not_fit_is_named(keys, message):
    with pytest.raises(ConfigError) as caught:
        make_agent(SIGNAL, keys)
    assert re.search(message, str(caught.value))


@pytest.mark.parametrize(
    ("agents", "teams"),
    [
        ("player_0 player_1", [("player_0",), ("player_1",)]),
        ("red_0 blue_0 red_1", [("red_0", "red_1"), ("blue_0",)]),
        ("0 1", [("0",), ("1",)]),
        ("X O", [("X",), ("O",)]),
    ],
)
def test_teams_follow_the_names(agents, teams):
    lineup = Lineup(tuple(agents.split()), {}, {}, takes_turns=True)
    assert list(find_teams(lineup, AgentsConfig()).values()) == teams


@pytest.mark.parametrize(
    ("games", "expected"),
    [
        ([[1, -1], [0, 0]], True),
        ([[1, 0], [0, 1], [0, 0]] * 4, True),  # the winner gets 1, and nobody else anything
        ([[1, 0], [0, 1]], False),  # which may be chance
        ([[1, 1]] * 8, False),
        ([[1, -1], [1, 1]], False),
        ([[0, 0]], False),
    ],
)
def test_a_zero_sum_game_is_told_by_its_returns(games, expected):
    assert is_zero_sum(list(np.array(games, float))) is expected


def test_the_random_games_go_on_until_a_long_one_has_paid():
    moves = [*[Move("a"), Move("b")] * 20, Move("a", {"a": 1, "b": -1}, terminates="ab")]
    agent = make_agent("env.num_envs=16 ppo.total_steps=2e4", env=lambda: ScriptedTurns(moves))
    assert agent.config.eval.opponent == "random"
    agent = make_agent("env.num_envs=16", env=lambda: ScriptedTurns(moves))
    with pytest.warns(PPOWarning, match=r"Set eval.opponent=random"):
        agent.evaluate()


def test_a_cost_that_the_next_move_clears_gets_a_warning():
    def step(env, action):
        mover = env.agent_selection
        ScriptedTurns.step(env, action)
        env.infos = {agent: {"cost": agent == mover} for agent in env.agents}

    with pytest.warns(PPOWarning, match=r"A move sets info\['cost'\]"):
        make_agent("ppo.critics.cost.info_key=cost", env=turn_based(step=step))


def test_costs_are_a_mean_over_the_agents_and_a_success_is_that_of_all():
    def report(env, time, observations, rewards, terminations, truncations, infos):
        for agent in infos:
            infos[agent] = {"cost": time, "success": agent == "b"}

    keys = "ppo.critics.cost.info_key=cost"
    result = make_agent(keys, env=parallel(report)).evaluate()
    assert (result.critic_returns["cost"], result.success_rate) == ([(3 + 6) / 2] * 2, 1)

    def end_together(env, time, *dicts):
        report(env, time, *dicts)
        dicts[2].update(a=True, b=True)

    assert make_agent(keys, env=parallel(end_together)).evaluate().success_rate == 0


def test_training_says_so_if_the_first_games_did_not_show_a_zero_sum():
    class Late(ScriptedTurns):
        paying = False

        def reset(self, seed=None, options=None):
            self.moves = [Move("a", {"a": 1, "b": -1} if Late.paying else {}, terminates="ab")]
            super().reset()

    agent = make_agent("eval.source=none", env=lambda: Late([]))
    Late.paying = True
    with pytest.warns(PPOWarning, match="Set eval.opponent=random"):
        agent.train()
