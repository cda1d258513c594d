import gymnasium as gym
import numpy as np
import pytest
import torch

from ppo import PPO, PPOWarning, load_config
from ppo.rollout.episodes import Ending
from ppo.rollout.horizon import Horizon
from tests.harness import column, make_agent, same_weights, trained, weights


class Soil(gym.Env):
    """A harvest pays up to 1 at once, and takes from what the soil yields ever after."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.health = 0, 1.0
        return self.look(), {}

    def step(self, action):
        if self.age == 0:
            reward, self.health = float(action[0]), 1 - float(action[0])
        else:
            reward = 0.3 * self.health
        self.age += 1
        return self.look(), reward, False, self.age == 8, {"age": self.age}

    def look(self):
        return np.array([self.age / 8, self.health], np.float32)


# A harvest gains 1, and loses 0.3 in each of 7 steps: 2.1, which a gamma of 0.5 shrinks to 0.3.
SOIL = (
    "env.id=tests.rollout.test_horizon:Soil env.num_envs=8 ppo.gamma=0.5 ppo.total_steps=1536 "
    "ppo.rollout_steps=8 ppo.epochs=4 ppo.learning_rate=0.01 run.engine=eager"
)
EXTENDING = f"{SOIL} ppo.extend_horizon=true"


def test_a_short_sighted_policy_is_noticed_and_learns_to_wait():
    greedy, patient = trained(SOIL), trained(EXTENDING)
    assert greedy.evaluate().mean_return == pytest.approx(1, abs=0.1)
    assert patient.evaluate().mean_return == pytest.approx(2.1, abs=0.1)
    gammas = column(patient.run_dir, "schedule_gamma")
    assert (gammas[0], gammas[-1]) == (0.5, 0.9999)


def episodes(count, opening, rest, spread=0.01, length=1000, terminated=False):
    """Episodes with these rewards per step, in the 50 steps that open them and after those."""
    openings = [50 * (opening + spread * (-1) ** n) for n in range(count)]
    return [Ending(x, x + rest * (length - 50), length, terminated) for x in openings]


@pytest.mark.parametrize(
    ("first", "recent", "extends"),
    [
        (episodes(8, 0, 0), episodes(16, 1, 0.2), True),
        (episodes(8, -5, -5), episodes(16, -4, -5), True),
        (episodes(8, 0, 0), episodes(15, 1, 0), False),
        (episodes(8, 0, 0), episodes(16, 1, 0.3), False),
        (episodes(8, 1, 0), episodes(16, 1, 0), False),
        (episodes(8, -9, 0), episodes(16, -1, 0), False),
        (episodes(8, 0, 0), episodes(16, 1, 0, spread=1), False),
        (episodes(8, 0, 0), episodes(16, 1, 0, length=199), False),
        (episodes(8, 0, 0, terminated=True), episodes(16, 1, 0), False),
    ],
    ids=[
        "only the opening gains",
        "so it does below 0",
        "too few",
        "the rest gains too",
        "it was always so",
        "the opening still pays less",
        "noise",
        "within the horizon",
        "episodes can end",
    ],
)
def test_what_counts_as_short_sighted(first, recent, extends):
    ppo = load_config(None, "ppo.extend_horizon=true").ppo
    horizon = Horizon(ppo)
    assert (horizon.watch(first), horizon.watch(recent)) == (False, extends)
    assert horizon.discounts(ppo) == ((0.9999, 0.98) if extends else (0.99, 0.95))


@pytest.mark.parametrize("pause", [128, 1024], ids=["before", "after"])
def test_a_resume_is_exact_on_either_side_of_the_extension(pause):
    settings = f"{EXTENDING} ppo.rollout_steps=4 ppo.epochs=2 ppo.weight_decay=1"
    settings += " ppo.kl_budget=0.02"
    first = make_agent(settings)
    first.train(pause)
    first.close()
    assert (column(first.run_dir, "schedule_gamma")[-1] > 0.5) == (pause == 1024)
    resumed = PPO.resume(first.run_dir)
    resumed.train()
    unbroken = trained(settings)
    assert same_weights(weights(resumed.policy), weights(unbroken.policy))


def test_a_watch_that_begins_at_a_resume_leaves_out_the_episodes_under_way():
    first = trained(f"{SOIL} ppo.rollout_steps=4 ppo.total_steps=32")  # stops in mid-episode
    resumed = PPO.resume(first.run_dir, ["ppo.extend_horizon=true", "ppo.total_steps=128"])
    resumed.train()
    saved = torch.load(resumed.run_dir / "checkpoints/last.pt")["training"]["horizon"]
    assert (len(saved["first"]), saved["recent"]) == (8, [])  # of the 16 episodes that have ended
    for harvest, rest in saved["first"]:
        assert rest == pytest.approx(0.3 * (1 - harvest), abs=1e-6)


def test_a_critic_follows_the_longer_horizon_unless_it_has_its_own():
    class Watching(PPO):
        def update(self, rollout):
            for name, stream in rollout.critics.items():
                last = stream.returns[-1] - stream.rewards[-1]  # every episode is cut off here
                gammas[name] = float((last / stream.next_values[-1]).median())
            return super().update(rollout)

    gammas = {}
    critics = "ppo.critics={plain: {info_key: age}, own: {info_key: age, gamma: 0.25}}"
    trained(EXTENDING, critics, cls=Watching)
    assert gammas == pytest.approx({"plain": 0.9999, "own": 0.25}, abs=1e-5)


def test_a_subclass_that_may_read_gamma_is_warned():
    class Shaping(PPO):
        def compute_rewards(self, rollout):
            return torch.zeros_like(rollout.rewards)

    with pytest.warns(PPOWarning, match="does not change self.config.ppo.gamma"):
        make_agent(EXTENDING, cls=Shaping).close()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("ppo.epochs=1", (0.9999, 0.98)),
        ("ppo.gamma=0.99005", (0.99005, 0.95)),
        ("ppo.gae_lambda=0.8", (0.99, 0.8)),
    ],
)
def test_a_resume_with_another_gamma_or_lambda_gets_it(change, expected):
    before = Horizon(load_config(None, "ppo.extend_horizon=true").ppo)
    assert before.watch(episodes(8, 0, 0) + episodes(16, 1, 0))
    ppo = load_config(None, ["ppo.extend_horizon=true", change]).ppo
    after = Horizon(ppo)
    after.load_state_dict(before.state_dict())
    assert after.discounts(ppo) == expected


def test_a_child_is_told_how_to_keep_its_parents_horizon():
    parent = trained(EXTENDING).run_dir
    with pytest.warns(PPOWarning, match="set ppo.gamma=0.9999 ppo.gae_lambda=0.98"):
        make_agent(f"env.id={__name__}:Soil run.init_from={parent}").close()
