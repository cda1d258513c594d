"""Whole runs of games: resuming, workers, engines, and PettingZoo's own envs."""

import copy

import pytest
from gymnasium.spaces import Discrete

from ppo import PPO, kl_divergence
from tests.crashes import differences, resumes_exactly
from tests.harness import checkpoint, column, needs, read_json, same_weights, trained, weights
from tests.seats.test_policies import NIM, SIGNAL, Counting
from tests.toy_games import Move, ScriptedParallel

POOL = "env.agents.self_play={snapshots: 2, every: 32, latest_share: 0.2}"
DRIFTING = f"{NIM} env.kwargs.drifts=true eval.env.kwargs.drifts=false"
TIC_TAC_TOE = "env.id=pettingzoo.classic.tictactoe_v3:env"
SPREAD = "env.id=mpe2.simple_spread_v4:parallel_env env.kwargs.max_cycles=5"
pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")


class Anchored(PPO):
    """Stays near a copy of its policy, which it renews now and then."""

    def on_train_start(self):
        self.anchor = copy.deepcopy(self.policy).requires_grad_(False)

    def losses(self, batch, output):
        before = self.anchor.network(batch.states).distribution
        return {
            **super().losses(batch, output),
            "kl": kl_divergence(before, output.distribution).mean(),
        }

    def on_iteration_end(self, metrics):
        if self.iteration % 3 == 1:
            self.anchor.load_state_dict(self.policy.state_dict())


def same_players(first, second):
    pairs = zip(first.players.values(), second.players.values(), strict=True)
    return all(same_weights(weights(ours.policy), weights(theirs.policy)) for ours, theirs in pairs)


@pytest.mark.parametrize(
    ("keys", "cls"),
    [
        (f"{DRIFTING} {POOL} network.memory=gru env.markov_length=2 ppo.sequence_length=4", PPO),
        (f"{NIM} {POOL} env.agents.groups={{x: [0], o: [1]}} env.agents.critic=shared", Counting),
        (f"{SIGNAL} ppo.sde_steps=3", Anchored),
        pytest.param(TIC_TAC_TOE, PPO, marks=needs("pygame")),
        pytest.param(f"{SPREAD} env.agents.critic=shared", PPO, marks=needs("mpe2")),
        pytest.param(f"{NIM} {POOL} eval.source=training", PPO, marks=pytest.mark.soak),
    ],
    ids=["memory", "groups", "unlike", "tic-tac-toe", "spread", "borrowed"],
)
def test_a_game_resumes_exactly(keys, cls):
    resumed, unbroken = resumes_exactly(keys, cls=cls)
    assert same_players(resumed, unbroken)


def test_self_play_can_begin_and_the_envs_can_change_on_a_resume():
    run = trained(NIM).run_dir
    PPO.resume(run, ["env.agents.self_play.every=32", "ppo.total_steps=192"]).train()
    with pytest.warns(match="env.num_envs has changed"):
        PPO.resume(run, ["env.num_envs=4", "ppo.total_steps=256"]).train()
    assert len(checkpoint(run)["training"]["self_play"]["snapshots"]) == 3
    assert [resume["exact"] for resume in read_json(run)["resumes"]] == [True, False]
    assert len(column(run, "self_play_win_rate")) == 3


def test_a_further_policy_can_get_more_agents_on_a_resume():
    def game(listeners):
        class Crowd(ScriptedParallel):
            def action_space(self, agent):
                return Discrete(2 if agent == "a_0" else 3)

        agents = ["a_0", *(f"b_{n}" for n in range(listeners))]
        return lambda: Crowd([Move(terminates=agents, truncates=[])], agents)

    run = trained("env.agents.identity=false", env=game(2)).run_dir
    agent = PPO.resume(run, "ppo.total_steps=160", env=game(3))
    with pytest.warns(match="new episodes begin"):
        agent.train()
    assert agent.players["b"].samples.transitions == 32 * 3


@pytest.mark.usefixtures("warm_processes")
def test_workers_give_the_same_run_and_reach_the_users_env():
    class Reaching(PPO):
        def on_iteration_end(self, metrics):
            metrics["games"] = sum(self.training_envs.get_attr("games"))

    runs = [
        trained(NIM, POOL, f"env.backend={name} env.workers=2", cls=Reaching).run_dir
        for name in ("sync", "process")
    ]
    assert differences(*runs) == []
    assert column(runs[0], "games")[-1] > column(runs[0], "games")[0]


def test_the_fused_engine_acts_and_learns_as_the_eager_one_does():
    keys = f"{NIM} env.markov_length=2 ppo.total_steps=64"
    eager, fused = (trained(keys, f"run.engine={name}") for name in ("eager", "fused"))
    facts = read_json(fused.run_dir)
    assert (facts["engine"]["name"], facts["acting_engine"]["name"]) == ("fused", "fused")
    for name, tensor in weights(eager.policy).items():
        assert weights(fused.policy)[name].allclose(tensor, atol=1e-4)


def test_a_game_trains_on_a_gpu(gpu):
    keys = "run.device=cuda run.engine=eager ppo.total_steps=64 env.markov_length=2"
    agent = trained(NIM, POOL, keys, "env.agents.groups={x: [0], o: [1]}")
    assert {player.network.device.type for player in agent.players.values()} == {"cuda"}
    assert len(column(agent.run_dir, "players_o_loss_total")) == 2
