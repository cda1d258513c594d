import shutil

import pytest
import torch

from ppo import PPO, load_config
from tests.harness import EVERYTHING, column, trained

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
SCHEDULES_AND_STOPS = (
    "ppo.minibatch_size=16 ppo.epochs=12 ppo.target_kl=2e-3 ppo.clip={initial_value: 0.1} "
    "ppo.entropy_coef={initial_value: 0.1} ppo.learning_rate={initial_value: 3e-3}"
)


class Decaying(PPO):
    def build_optimizer(self, groups):
        return torch.optim.AdamW(groups, weight_decay=0.5, eps=1e-5)

    def losses(self, batch, output):
        return super().losses(batch, output) | {"mine": 0.1 * output.value.square().mean()}


def compiled_and_eager(*options):
    """Train on both engines, and check that they agree in weights, losses and KL stops."""
    eager, fast = (
        trained(*options, f"run.engine={name}", cls=Decaying) for name in ("eager", "compiled")
    )
    assert fast.engine.name == fast.collector.actor.engine.name == "compiled"
    torch.testing.assert_close(
        fast.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-4
    )
    mine = column(fast.run_dir, "loss_mine")
    assert mine == pytest.approx(column(eager.run_dir, "loss_mine"), 1e-3)
    epochs = column(fast.run_dir, "update_epochs")
    assert epochs == column(eager.run_dir, "update_epochs")
    assert min(epochs) < 12


@needs_compiler
@pytest.mark.soak
def test_a_subclass_with_schedules_kl_stops_text_masks_and_memory_compiles_and_agrees_with_eager():
    compiled_and_eager(
        EVERYTHING[1],
        "ppo.sequence_length=2 network.image_symbols=0 network.shared=true env.markov_length=2",
        SCHEDULES_AND_STOPS,
    )


@needs_compiler
def test_a_compiled_gaussian_policy_agrees_with_eager():
    compiled_and_eager("env.id=Pendulum-v1 env.markov_length=2", SCHEDULES_AND_STOPS)


@needs_compiler
@pytest.mark.soak
def test_the_compiled_engine_learns_cartpole():
    short = ["run.engine=compiled", "run.device=cpu", "ppo.total_steps=40_000", "eval.every=0"]
    assert PPO(load_config("cartpole", [*short, "eval.test_episodes=10"])).train().mean_return > 400
