import math

import pytest
import torch

from ppo import PPO, NonFiniteError, load_policy, nan_error
from tests.harness import checkpoint, make_agent, read_json, same_weights, weights
from tests.toy_envs import Counter, Faulty


class Remembering(PPO):
    def on_iteration_start(self):
        self.good = weights(self.network)


def fail(agent):
    """Train to the failure, and check that it left the last good state behind."""
    with pytest.raises(NonFiniteError) as caught:
        agent.train()
    saved = load_policy(agent.run_dir)
    assert same_weights(saved.network.state_dict(), agent.good)
    assert same_weights(agent.network.state_dict(), agent.good)
    training = checkpoint(agent.run_dir)["training"]
    states = [
        saved.state_dict(),
        *training["modules"].values(),
        *training["optimizer"]["state"].values(),
    ]
    assert all(tensor.isfinite().all() for state in states for tensor in state.values())
    assert read_json(agent.run_dir)["status"] == "failed"
    data = torch.load(agent.run_dir / "nan_minibatch.pt", weights_only=True)
    return str(caught.value), read_json(agent.run_dir, "nan_report.json"), data


def test_nan_error_names_the_first_bad_quantity():
    quantities = {"state": [[1.0], [3.0]], "value": [0, math.inf], "ratio": [math.nan, 1]}
    error = nan_error(quantities, {"policy": 0.25, "value": math.inf}, envs=[7, 8], steps=[70, 80])
    assert str(error).startswith("value is infinite in env 8 at its step 80")
    assert "policy 0.25, value inf" in str(error)
    ranges = error.report["ranges"]
    assert (ranges["state"]["min"], ranges["state"]["max"], ranges["ratio"]["nan"]) == (1, 3, 1)
    assert nan_error({"state": [1.0]}, {"policy": 0.0}, 1.0) is None


@pytest.mark.parametrize(("fault", "problem"), [("observation", "NaN"), ("reward", "infinite")])
def test_a_bad_value_from_an_env(fault, problem):
    envs = iter([Counter(), Faulty(fault, at=50)])
    agent = make_agent(cls=Remembering, env=lambda: next(envs), eval_env=Counter)
    message, report, data = fail(agent)
    assert message.startswith(f"{fault} is {problem} in env 1 at its step 50")
    assert (report["quantity"], report["env"], report["step"]) == (fault, 1, 50)
    assert {"action", "state", "value", "old log-probability"} <= report["ranges"].keys()
    assert not data[fault][1].isfinite().all()
    assert agent.iteration == 3


def test_a_nan_in_an_evaluation_env():
    agent = make_agent(cls=PPO, env=Counter, eval_env=lambda: Faulty("reward", at=2))
    with pytest.raises(NonFiniteError, match="in env 0 at its step 2, during evaluation"):
        agent.train()


@pytest.mark.parametrize("epochs", [1, 4])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_learning_rate_of_a_million(env_id, epochs):
    options = f"env.id={env_id} ppo.learning_rate=1e6 ppo.epochs={epochs}"
    agent = make_agent(options, cls=Remembering)
    message, report, data = fail(agent)
    assert agent.iteration == 0
    assert report["quantity"] == "new log-probability"
    assert f"in env {report['env']} at its step {report['step']}" in message
    assert "lower ppo.learning_rate" in message
    assert report["losses"].keys() == {"policy", "value", "entropy", "total"}
    wanted = {"action", "old log-probability", "new log-probability", "state", "value"}
    assert wanted <= report["ranges"].keys()
    assert data["state"].shape[0] == 32


@pytest.mark.parametrize(
    ("term", "quantity"),
    [
        (lambda value: (-value.square().mean()).log(), "loss/mine"),
        (lambda value: (value - value.detach()).mean().sqrt(), "gradient"),
    ],
)
def test_a_bad_loss_term_or_gradient_in_the_middle_of_an_update(term, quantity):
    class Agent(Remembering):
        calls = 0

        def losses(self, batch, output):
            self.calls += 1
            mine = term(output.value) if self.calls == 14 else 0 * output.value.sum()
            return super().losses(batch, output) | {"mine": mine}

    message, report, _ = fail(make_agent("ppo.minibatch_size=8", cls=Agent))
    assert report["quantity"] == quantity
    assert "iteration 2, epoch 2, minibatch 2" in message


def test_a_bad_intrinsic_reward():
    class Agent(Remembering):
        def compute_rewards(self, rollout):
            rollout.rewards[4, 1] = math.nan if self.iteration == 1 else 0
            return rollout.rewards

    message, _, _ = fail(make_agent(cls=Agent))
    assert message.startswith("computed reward is NaN in env 1 at its step 21")
    assert "compute_rewards()" in message


def test_weights_spoiled_by_a_hook_are_never_saved():
    class Agent(PPO):
        def on_iteration_end(self, metrics):
            self.network.value_head.bias.data.fill_(math.nan)

    agent = make_agent("run.checkpoint_every=1", cls=Agent)
    with pytest.raises(NonFiniteError, match="old value is NaN"):
        agent.train()
    assert load_policy(agent.run_dir).network.value_head.bias.isfinite().all()
