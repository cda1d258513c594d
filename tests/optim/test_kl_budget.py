import statistics

import pytest
import torch

from ppo import PPO, ConfigError, get_optimizer, load_config
from ppo.optim.learning_rate import LearningRates
from tests.harness import column, trained


def rates_under(schedule, kl_at):
    """Return both rates over 100 iterations, where `kl_at` gives the KL at the policy's rate."""
    overrides = f"ppo.kl_budget=0.01 ppo.total_steps=102400 ppo.learning_rate={schedule}"
    config = load_config(None, overrides.split())
    policy, value = ([torch.nn.Parameter(torch.zeros(1))] for _ in range(2))
    optimizer = get_optimizer(policy, value, 1e-3)
    rates, seen = LearningRates(config, optimizer), []
    for _ in range(100):
        seen.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        rates.step(kl_at(seen[-1][0]))
    return seen


def test_the_policys_rate_settles_where_the_kl_is_the_budget_and_the_critics_stays():
    assert rates_under("1e-3", lambda rate: 40 * rate)[-1] == pytest.approx([2.5e-4, 1e-3])


@pytest.mark.parametrize("kind", ["linear", "cosine"])
def test_the_budget_falls_with_the_rates_schedule(kind):
    rates = rates_under(f'{{"decay_type":"{kind}","initial_value":1e-3}}', lambda rate: 40 * rate)
    assert rates[50] == pytest.approx([1.25e-4, 5e-4], rel=1e-3)


@pytest.mark.parametrize(("kl", "last"), [(0, 1e-3), (0.009, 1e-3), (100, 1e-5)])
def test_the_rate_stays_between_its_schedule_and_a_hundredth_of_that(kl, last):
    assert rates_under("1e-3", lambda rate: kl)[-1][0] == pytest.approx(last)


HASTY = "env.id=Pendulum-v1 ppo.learning_rate=0.03 ppo.total_steps=1280 ppo.epochs=4"


def test_a_run_with_a_high_rate_keeps_to_the_budget_until_a_resume_lifts_it():
    runs = [trained(HASTY, f"ppo.kl_budget={x}").run_dir for x in ("null", 0.003)]
    free, held = (statistics.median(column(run, "update_approx_kl")[20:]) for run in runs)
    assert 0.001 < held < 0.006
    assert free > 3 * held
    PPO.resume(runs[1], ["ppo.kl_budget=null", "ppo.total_steps=1312"]).train()
    *_, before, after = column(runs[1], "schedule_learning_rate")
    assert before < 0.015
    assert after == 0.03


def test_it_is_refused_beside_an_adaptive_rate():
    rate = {"decay_type": "adaptive", "initial_value": 1e-3}
    with pytest.raises(ConfigError, match=r"ppo\.kl_budget.*adaptive"):
        load_config({"ppo": {"kl_budget": 0.01, "learning_rate": rate}})
