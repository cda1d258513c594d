import shutil

import pytest
import torch

from ppo import PPO, ConfigError, load_config
from ppo.engines.choice import choose_engine
from tests.harness import EVERYTHING, column, make_agent, trained

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


class Decaying(PPO):
    def build_optimizer(self, groups):
        return torch.optim.AdamW(groups, weight_decay=0.5, eps=1e-5)

    def losses(self, batch, output):
        return super().losses(batch, output) | {"mine": 0.1 * output.value.square().mean()}


@needs_compiler
def test_a_compiled_subclass_agrees_with_eager_through_schedules_and_kl_stops():
    options = (
        "env.id=Pendulum-v1 env.markov_length=2 ppo.minibatch_size=16 ppo.epochs=12",
        "ppo.clip={initial_value: 0.1} ppo.entropy_coef={initial_value: 0.1} ppo.target_kl=2e-3",
        "ppo.learning_rate={initial_value: 3e-3}",
    )
    eager, fast = (
        trained(*options, f"run.engine={e}", cls=Decaying) for e in ("eager", "compiled")
    )
    assert fast.engine.name == fast.collector.actor.engine.name == "compiled"
    torch.testing.assert_close(
        fast.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-4
    )
    assert column(fast.run_dir, "loss_mine") == pytest.approx(
        column(eager.run_dir, "loss_mine"), 1e-3
    )
    epochs = column(fast.run_dir, "update_epochs")
    assert epochs == column(eager.run_dir, "update_epochs")
    assert min(epochs) < 12


@needs_compiler
def test_nested_spaces_text_masks_and_memory_compile():
    options = EVERYTHING[1], "ppo.sequence_length=2 network.image_symbols=0 ppo.total_steps=64"
    eager, fast = (trained(*options, f"run.engine={name}") for name in ("eager", "compiled"))
    torch.testing.assert_close(
        fast.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-4
    )


@needs_compiler
def test_the_compiled_engine_learns_cartpole():
    short = ["run.engine=compiled", "run.device=cpu", "ppo.total_steps=40_000", "eval.every=0"]
    assert PPO(load_config("cartpole", [*short, "eval.test_episodes=10"])).train().mean_return > 400


@pytest.mark.parametrize(
    ("device", "calls", "work", "name", "why"),
    [
        ("cpu", 1_000, 10**6, "eager", "too few"),
        ("cpu", 100_000, 10**6, "compiled", "repay compiling"),
        ("cpu", 100_000, 10**9, "eager", "arithmetic"),
        ("cuda", 10, 10**6, "eager", "too few"),
        ("cuda", 1_000, 10**9, "graph", "one launch"),
    ],
)
def test_auto_picks_by_device_model_and_run_length(device, calls, work, name, why, monkeypatch):
    monkeypatch.setenv("CXX", "sh")
    choice = choose_engine("auto", torch.device(device), "float32", calls=calls, work=work)
    assert choice.name == name
    assert why in choice.reason


def test_engines_that_this_machine_cannot_offer(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    agent = make_agent("ppo.total_steps=1e7")
    agent.prepare()
    assert agent.engine.reason == "there is no C++ compiler (no-such-compiler)"
    with pytest.raises(ConfigError, match=r"run\.engine: there is no C\+\+ compiler"):
        make_agent("run.engine=compiled")
    with pytest.raises(ConfigError, match=r"run\.engine: a CUDA graph needs a GPU"):
        make_agent("run.engine=graph")
