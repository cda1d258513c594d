"""Playing against random moves, other runs and snapshots."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ppo import PPO, ConfigError, load_policy
from ppo.__main__ import main
from tests.harness import checkpoint, column, make_agent, read_json, trained
from tests.toy_games import Move, ScriptedTurns

HIGHER = "env.id=tests.toy_games:Higher"
NIM = "env.id=tests.toy_games:Nim"
LEARN = "env.num_envs=16 ppo.learning_rate=0.02 ppo.minibatch_size=256 ppo.epochs=4"
POOL = "env.agents.self_play={snapshots: 3, every: 512}"


@pytest.fixture(scope="module")
def champion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nim") / "run"
    keys = "ppo.total_steps=5120 eval.every=2560 eval.episodes=32 env.agents.identity=false"
    return trained(NIM, LEARN, POOL, keys, f"run.dir={folder}").run_dir


def evaluate(capsys, *words):
    assert main(["evaluate", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_self_play_finds_the_best_moves_of_nim(champion):
    policy, piles = load_policy(champion), [1, 2, 3, 5, 6, 7]
    masks = [[take <= pile for take in (1, 2, 3)] for pile in piles]
    assert policy.act(piles, masks).tolist() == [pile % 4 for pile in piles]
    wins = column(champion, "eval_win_rate")
    assert wins[-1] > 0.8 > wins[0]
    assert read_json(champion)["best"]["mean_return"] == max(column(champion, "eval_return"))
    assert column(champion, "self_play_rating")[-1] > 50


def test_the_pool_holds_the_latest_snapshots(champion):
    snapshots = checkpoint(champion)["training"]["self_play"]["snapshots"]
    assert [each["step"] for each in snapshots][-3:] == [3584, 4096, 4608]
    assert column(champion, "self_play_snapshots")[:6] == [1, 1, 2, 2, 3, 3]
    biases = {tuple(each["weights"][0]["network.value_head.bias"].tolist()) for each in snapshots}
    assert len(biases) == len(snapshots)


def test_opponents_are_random_moves_another_run_or_nobody(champion, capsys):
    assert evaluate(capsys, champion) == read_json(champion)["final"]
    novice = make_agent(NIM, "env.agents.critic=shared").save("novice.pt")
    assert evaluate(capsys, novice, "--opponent", champion, "--episodes=32")["loss_rate"] > 0.75
    alone = evaluate(capsys, champion, "--opponent", "none")
    assert (alone["mean_return"], "win_rate" in alone) == (0, False)
    for opponent, message in (
        ("nowhere", "no run folder"),
        ("snapshots", "in the `last` checkpoint"),
    ):
        assert main(["evaluate", str(novice), "--opponent", opponent]) != 0
        assert message in capsys.readouterr().err


def test_a_video_ends_with_the_last_position(champion):
    assert main(["evaluate", str(champion), "--video", "game.gif", "--episodes=1"]) == 0
    with Image.open("game.gif") as clip:
        clip.seek(clip.n_frames - 1)
        assert np.array(clip.convert("RGB")).max() == 0  # no stone is left


def test_reports_and_pictures_take_a_game(champion, capsys):
    assert main(["report", str(champion)]) == 0
    assert f"{read_json(champion)['final']['mean_return']:.3g}" in capsys.readouterr().out
    assert main(["show", str(champion), "-o", "state.png"]) == 0
    assert os.path.getsize("state.png")


@pytest.mark.soak
def test_a_shared_folder_says_how_the_policy_fared(champion):
    assert main(["share", str(champion), "-o", "hub", "--format", "pt2"]) == 0
    wins = read_json(champion)["final"]["win_rate"]
    assert f"Against random moves, it won {wins:.0%}" in Path("hub/README.md").read_text()


def first_wins(second_gets=-1):
    return ScriptedTurns([Move("a"), Move("b", {"a": 1, "b": second_gets}, terminates="ab")])


def test_seats_alternate_and_results_are_counted():
    agent = make_agent(env=first_wins)
    assert agent.config.eval.opponent == "random"
    result = agent.evaluate(5)
    assert (result.teams, result.outcomes) == (list("ababa"), [1, -1, 1, -1, 1])
    assert (result.win_rate, result.draw_rate, result.loss_rate) == (0.6, 0, 0.4)
    assert result.mean_return == pytest.approx(0.2)
    assert "against random: 3 wins (60.0%), 0 draws (0.0%), 2 losses (40.0%)" in str(result)
    assert make_agent("eval.opponent=random", env=lambda: first_wins(1)).evaluate().draw_rate == 1
    assert make_agent(env=lambda: first_wins(1)).evaluate().win_rate is None


@pytest.mark.parametrize(("share", "turns"), [(0, 16), (1, 32)])
def test_a_snapshots_turns_are_not_learned_from(share, turns):
    agent = make_agent(f"env.agents.self_play.latest_share={share}", env=first_wins)
    assert agent.collect().valid.sum() == turns


def test_the_rating_follows_elos_rule():
    agent = make_agent("env.agents.self_play.latest_share=0 env.num_envs=1", env=first_wins)
    rollout, rating = agent.collect(), 0
    steps = rollout.steps[rollout.valid].sort().values
    for won in (steps % 2 == 1).tolist():  # the learner has the first move, and wins, on odd steps
        rating += 4 * (won - 1 / (1 + 10 ** (-rating / 400)))
    assert agent.collector.take_metrics()["self_play/rating"] == pytest.approx(rating)


def favour(agent, action):
    agent.network.action_head.logits.bias.detach().copy_(torch.eye(2)[action] * 50)


def test_rivals_and_snapshots_play_their_own_moves(capsys):
    """Each rollout freezes a policy with a fixed number. The last two stay in the pool."""

    class Fixed(PPO):
        def on_iteration_start(self):
            favour(self, [0, 0, 1, 0][self.iteration])

        def on_iteration_end(self, metrics):
            favour(self, 1)

    keys = f"{HIGHER} env.agents.self_play={{snapshots: 2, every: 32, latest_share: 0}}"
    run = trained(keys, "eval.episodes=8", cls=Fixed).run_dir
    result = evaluate(capsys, run, "--opponent", "snapshots")
    assert result["outcomes"] == [0, 0, 1, 1] * 2
    low = make_agent(HIGHER)
    favour(low, 0)
    assert evaluate(capsys, run, "--opponent", low.save("low.pt"))["win_rate"] == 1


def test_draws_move_the_rating_towards_that_of_the_snapshot():
    agent = make_agent(HIGHER, "env.agents.self_play={snapshots: 1, every: 64, latest_share: 0}")
    ratings = []
    for action in 0, 1, 0, 1:  # 32 draws, 32 wins, and the same against a snapshot with a rating
        favour(agent, action)
        agent.collect()
        ratings.append(agent.collector.take_metrics()["self_play/rating"])
    assert ratings[0] == 0
    assert ratings[2] == pytest.approx(ratings[1], abs=2)  # two games still had the first snapshot
    assert ratings[3] == pytest.approx(2 * ratings[1], abs=8)


def test_a_refused_opponent_is_refused_again():
    agent = make_agent(HIGHER, f"eval.opponent={make_agent().save('cartpole.pt')}")
    for _ in range(2):
        with pytest.raises(ConfigError, match="trained on an env with one agent"):
            agent.evaluate()


def test_an_unmasked_opponent_gets_a_warning():
    with pytest.warns(match="the opponent's moves are not masked either"):
        make_agent(HIGHER, "env.action_mask=none").evaluate()


def test_an_opponent_of_another_game_is_refused_before_the_run(champion):
    with pytest.raises(ConfigError, match=r"eval.opponent: the run has no policy for 'a'"):
        trained(f"eval.opponent={champion}", env=first_wins)
    assert not os.path.exists("runs")
