import pytest
import torch

from ppo import PPO
from ppo.rollout.sampling import draw_epochs, prioritize
from tests.harness import make_agent, tiny_config
from tests.toy_envs import Matching

ADVANTAGES = torch.tensor([[1.0, -4.0], [0.0, 9.0], [77.0, -1.0]])
VALID = ADVANTAGES != 77


def test_priorities_probabilities_and_weights_by_hand():
    config = tiny_config("ppo.priority_exponent=0.5 ppo.priority_correction=0.5").ppo
    priorities, probabilities, weights = prioritize(ADVANTAGES, VALID, config)[VALID.flatten()].T
    expected = (torch.tensor([1, 4, 0, 9, 1]) + 0.01 * 3).sqrt()
    torch.testing.assert_close(priorities, expected / expected.max())
    torch.testing.assert_close(probabilities, expected / expected.sum())
    torch.testing.assert_close(weights, (expected.mean() / expected).sqrt())


@pytest.mark.parametrize("length", [1, 2])
def test_samples_are_drawn_that_often_and_the_weights_undo_it(length):
    options = f"ppo.priority_exponent=0.5 ppo.sequence_length={length} ppo.minibatch_size=4"
    config = tiny_config(options, "ppo.epochs=20_000").ppo
    priorities, probabilities, weights = prioritize(ADVANTAGES, VALID, config).T
    drawn = draw_epochs(VALID, priorities, config).flatten()
    assert (drawn.bincount() / len(drawn)).allclose(probabilities, atol=0.005)
    assert 4 not in drawn
    assert (weights * ADVANTAGES.flatten())[drawn].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("exponent", [0, 0.6])
def test_a_subclass_sees_them_and_the_losses_are_weighted(exponent):
    class Agent(PPO):
        def losses(self, batch, output):
            losses = super().losses(batch, output)
            assert batch.advantages.equal(self.samples.advantages[batch.indices])
            shares = batch.priorities / self.samples.priorities.sum()
            torch.testing.assert_close(batch.probabilities, shares)
            torch.testing.assert_close(batch.weights, 1 / (256 * shares))
            errors = batch.weights * (output.value - batch.returns) ** 2
            torch.testing.assert_close(losses["value"], 0.5 * errors.mean())
            return losses

    options = "env.num_envs=16 ppo.total_steps=3000 ppo.learning_rate=1e-2 eval.episodes=20"
    agent = make_agent(options, f"ppo.priority_exponent={exponent}", cls=Agent, env=Matching)
    assert agent.train().mean_return == 1
