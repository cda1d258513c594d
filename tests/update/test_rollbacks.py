import pytest

from ppo import PPO, NonFiniteError, PPOWarning
from tests.harness import column, trained


@pytest.mark.parametrize(
    "rate", ["1e6", "{initial_value: 1e6}", "{initial_value: 1e6, min_value: 0}"]
)
def test_a_non_finite_update_is_rolled_back_to_a_lower_rate_a_bounded_number_of_times(rate):
    options = f"env.id=Pendulum-v1 ppo.learning_rate={rate} ppo.rollback_factor=1e-3"
    with pytest.warns(PPOWarning, match="undone, and repeated at 0.001 times") as caught:
        agent = trained(options, "ppo.max_rollbacks=5 run.dir=run")
    count = sum(column("run", "diagnostics_rollbacks"))
    assert count == len(caught) >= 2
    assert all(weight.isfinite().all() for weight in agent.policy.parameters())
    decay = 1 if rate == "1e6" else 1 / 4
    assert column("run", "schedule_learning_rate")[-1] == pytest.approx(1e6 * 1e-3**count * decay)
    resumed = PPO.resume("run", ["ppo.total_steps=160"])
    resumed.train()
    assert column("run", "schedule_learning_rate")[-1] <= 1e6 * 1e-3**count * 1.001
    with pytest.warns(PPOWarning), pytest.raises(NonFiniteError) as failure:
        trained(options, "ppo.max_rollbacks=1")
    assert "all 1 are spent" in failure.value.__notes__[0]
