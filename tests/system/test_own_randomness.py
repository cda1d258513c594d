"""No env, hook or second agent can reach the stream that samples actions and orders minibatches."""

import random

import numpy as np
import pytest
import torch

from ppo import PPO, PPOWarning
from ppo.diagnostics.reseeding import ReseedingWatch
from ppo.system.own_randomness import OwnRandomness
from tests.engines.fusion.compiling import needs_compiler
from tests.evaluation.scarce_envs import Lamp, Reseeding
from tests.harness import make_agent, same_weights, trained, weights

pytestmark = pytest.mark.usefixtures("warm_processes")

LAMP = "env.id=tests.evaluation.scarce_envs:Lamp ppo.minibatch_size=8"


def test_it_continues_its_own_stream_and_leaves_the_global_one_alone():
    own, drawn = OwnRandomness(5, torch.device("cpu")), []
    for _ in range(3):
        torch.manual_seed(1)
        with own:
            drawn.append(torch.rand(2))
        assert torch.rand(2).equal(torch.rand(2, generator=torch.Generator().manual_seed(1)))
    assert torch.cat(drawn).equal(torch.rand(6, generator=torch.Generator().manual_seed(5)))


@pytest.mark.parametrize("backend", ["sync", "process"])
def test_an_env_that_seeds_torch_changes_nothing(backend):
    reseeded = trained(LAMP.replace("Lamp", "Reseeding"), f"env.backend={backend} env.workers=1")
    assert same_weights(weights(reseeded.policy), weights(trained(LAMP).policy))


@needs_compiler
def test_an_env_that_seeds_torch_does_not_reach_noise_that_is_drawn_ahead():
    reseeded = trained(LAMP.replace("Lamp", "Reseeding"), "run.engine=fused")
    assert same_weights(weights(reseeded.policy), weights(trained(LAMP, "run.engine=fused").policy))


def test_a_hook_that_seeds_torch_or_trains_another_agent_changes_nothing():
    class Meddling(PPO):
        def on_iteration_start(self):
            torch.manual_seed(0)

        def compute_rewards(self, rollout):
            trained("ppo.total_steps=1 eval.source=none")
            return rollout.rewards

    meddled = trained(LAMP, cls=Meddling)
    assert same_weights(weights(meddled.policy), weights(trained(LAMP).policy))


def test_a_hook_whose_random_numbers_an_env_rewinds_is_warned():
    drawn = []

    class Noisy(PPO):
        def compute_rewards(self, rollout):
            drawn.append(float(torch.rand(1)))
            return rollout.rewards

    trained(LAMP, cls=Noisy)
    assert len(set(drawn)) == 4
    with pytest.warns(PPOWarning, match="seeds the global generator of torch") as caught:
        trained(LAMP.replace("Lamp", "Reseeding"), cls=Noisy)
    assert len(set(drawn[4:])) == len(caught) == 1


def test_a_stochastic_evaluation_is_out_of_an_envs_reach_too():
    agents = [make_agent(env=kind) for kind in (Lamp, Reseeding)]
    plain, reseeded = (agent.evaluate(20, deterministic=False) for agent in agents)
    assert plain.returns == reseeded.returns


@pytest.mark.parametrize(
    ("name", "seed", "draw"),
    [("NumPy", np.random.seed, np.random.rand), ("Python", random.seed, random.random)],
)
def test_a_rewinding_is_noticed_at_once_however_late_it_begins(name, seed, draw):
    watch = ReseedingWatch()

    def iterate(rewinds):
        with watch.rollout():
            if rewinds:
                seed(0)
            draw()
        draw()

    for _ in range(40):
        iterate(rewinds=False)
    iterate(rewinds=True)
    with pytest.warns(PPOWarning, match=f"generator of {name}"):
        iterate(rewinds=True)


def test_a_hook_that_takes_only_numpys_spare_normal_number_is_warned():
    watch, drawn = ReseedingWatch(), []

    def iterate():
        with watch.rollout():
            np.random.seed(0)
            np.random.randn(3)
        drawn.append(np.random.randn())

    iterate()
    with pytest.warns(PPOWarning, match="generator of NumPy"):
        iterate()
    assert drawn[0] == drawn[1]
