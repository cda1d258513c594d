import pytest
import torch

from ppo import PPO, NonFiniteError, PPOWarning
from tests.harness import column, make_agent, trained
from tests.toy_envs import Counter

# One iteration of one minibatch. Every state is the same and is followed by itself, so with
# lambda 0 a return is 1 + 0.9 V, and an advantage 1 - 0.1 V.
SETTINGS = (
    "ppo.total_steps=32 ppo.epochs=4 ppo.gamma=0.9 ppo.gae_lambda=0 ppo.learning_rate=0.05 "
    "ppo.normalize_rewards=no ppo.normalize_advantages=no ppo.normalize_observations=no"
)


def constant():
    return Counter(length=5, slope=0, offset=1)


class Watching(PPO):
    def on_train_start(self):
        self.seen = []

    def losses(self, batch, output):
        tensors = output.value, batch.returns, batch.advantages, batch.old_values
        self.seen.append([each[0].item() for each in (*tensors, batch.old_log_probs)])
        return super().losses(batch, output)


@pytest.mark.parametrize("recompute", [True, False])
def test_each_epoch_learns_from_the_critic_as_it_is_then(recompute):
    agent = trained(SETTINGS, f"ppo.recompute_advantages={recompute}", cls=Watching, env=constant)
    values, returns, advantages, old_values, old_log_probs = torch.tensor(agent.seen).T
    assert (values.diff() > 0.01).all()
    used = values if recompute else values[0].expand(4)
    torch.testing.assert_close(returns, 1 + 0.9 * used)
    torch.testing.assert_close(advantages, 1 - 0.1 * used)
    assert len(old_values.unique()) == len(old_log_probs.unique()) == 1


def test_an_update_that_is_repeated_starts_from_the_first_estimates():
    class FailingOnce(Watching):
        def losses(self, batch, output):
            terms = super().losses(batch, output)
            return terms | {"bad": output.value.sum() * (torch.nan if len(self.seen) == 3 else 0)}

    with pytest.warns(PPOWarning, match="undone, and repeated"):
        agent = trained(SETTINGS, "ppo.max_rollbacks=1", cls=FailingOnce, env=constant)
    assert agent.seen[3] == agent.seen[0] != agent.seen[2]


def test_a_critic_that_blows_up_is_blamed_and_not_the_advantages():
    class Spoiling(PPO):
        def minibatch_step(self, indices):
            results = super().minibatch_step(indices)
            self.network.value_head.bias.data.fill_(torch.inf)
            return results

    with pytest.raises(NonFiniteError, match=r"^value is infinite.*epoch 2"):
        trained(SETTINGS, cls=Spoiling, env=constant)


@pytest.mark.parametrize(("override", "calls"), [("", 1), ("ppo.recompute_advantages=true", 4)])
def test_a_subclasss_own_estimate_runs_once_unless_it_asks_for_more(override, calls):
    class Counting(PPO):
        calls = 0

        def compute_advantages(self, rollout):
            self.calls += 1
            return super().compute_advantages(rollout)

    assert trained(SETTINGS, override, cls=Counting, env=constant).calls == calls


def test_it_is_the_default_and_keeps_the_ratio_at_one_with_memory():
    assert make_agent().config.ppo.recompute_advantages
    agent = trained("network.memory=lstm ppo.learning_rate=0 ppo.recompute_advantages=true")
    assert max(column(agent.run_dir, "update_approx_kl")) < 1e-9
