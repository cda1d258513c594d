import numpy as np
import pytest
import torch

from ppo.rollout.advantages import generalized_advantages, standardize
from ppo.rollout.sampling import shuffled_epochs


def mixture_of_n_step_returns(rewards, values, next_values, terminated, ended, gamma, lam):
    """The lambda-return from its definition, with no recursion and no TD errors."""
    advantages = []
    for t in range(len(rewards)):
        last = next((u for u in range(t, len(rewards)) if ended[u]), len(rewards) - 1)
        total = 0.0
        for u in range(t, last + 1):
            gain = sum(gamma ** (i - t) * rewards[i] for i in range(t, u + 1))
            gain += 0 if terminated[u] else gamma ** (u + 1 - t) * next_values[u]
            total += lam ** (u - t) * (1 if u == last else 1 - lam) * gain
        advantages.append(total - values[t])
    return advantages


@pytest.mark.parametrize(("gamma", "lam"), [(0.9, 0.8), (1.0, 1.0), (0.99, 0.0), (0.0, 0.5)])
def test_gae_is_the_lambda_return_minus_the_value(gamma, lam):
    rng = np.random.default_rng(0)
    rewards, values, finals = rng.normal(size=(3, 30, 4))
    terminated, truncated = rng.random((2, 30, 4)) < 0.15
    ended = terminated | truncated
    next_values = np.where(ended, finals, np.concatenate([values[1:], finals[:1]]))
    arrays = rewards, values, next_values, terminated
    ours = generalized_advantages(*map(torch.from_numpy, (*arrays, truncated)), gamma, lam)
    for env in range(4):
        expected = mixture_of_n_step_returns(*(a[:, env] for a in (*arrays, ended)), gamma, lam)
        np.testing.assert_allclose(ours[:, env], expected, atol=1e-6)


def test_standardize_ignores_reset_steps():
    result = standardize(torch.tensor([1.0, 500, 2, 3]), torch.tensor([True, False, True, True]))
    assert result[[0, 2, 3]].tolist() == pytest.approx([-1, 0, 1])


def test_an_epoch_visits_every_transition_in_minibatches_of_one_size():
    valid = torch.arange(80).view(40, 2) % 5 != 0
    valid[0, 0] = True  # 65 in all
    epochs = shuffled_epochs(valid, size=64, epochs=3)
    assert epochs.shape == (3, 2, 64)
    for epoch in epochs:
        assert set(epoch.flatten().tolist()) == {0} | {i for i in range(80) if i % 5}
    assert not epochs[0].equal(epochs[1])
