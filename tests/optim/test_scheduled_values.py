import pytest
import torch

from ppo import PPO
from tests.harness import column, make_agent
from tests.replaying import FAST, replay_recordings, same_run

ZERO, NAME = "ppo.entropy_coef=0", "entropy_coef"
WRITES = {
    "in place": lambda values: values[NAME].fill_(0.5),
    "through data": lambda values: values[NAME].data.fill_(0.5),
    "through numpy": lambda values: values[NAME].numpy().fill(0.5),
    "new data": lambda values: setattr(values[NAME], "data", torch.tensor(0.5)),
    "new tensor": lambda values: values.update({NAME: torch.tensor(0.5)}),
    "number": lambda values: values.update({NAME: 0.5}),
    "learnt": lambda values: values[NAME].requires_grad_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_zero_is_no_longer_taken_for_granted_after_any_write(write):
    values = make_agent(ZERO).scheduled
    assert values.is_zero(NAME)
    write(values)
    assert not values.is_zero(NAME)


def test_an_entropy_bonus_that_a_hook_turns_on_takes_effect_on_every_engine(monkeypatch):
    class Agent(PPO):
        def on_iteration_end(self, metrics):
            self.scheduled[NAME].data.fill_(0.5)

    replay_recordings(monkeypatch)
    first, second, *_ = column(same_run(ZERO, cls=Agent).run_dir, "loss_entropy")
    assert (first, second) == (0, pytest.approx(-0.5 * 0.693, abs=0.01))  # two actions: log 2


def test_a_bonus_that_the_step_itself_turns_on_takes_effect_at_once(monkeypatch):
    class Agent(PPO):
        def on_train_start(self):
            self.calls = torch.zeros(())

        def losses(self, batch, output):
            self.scheduled[NAME].copy_(self.calls.add_(1) > 2)
            return super().losses(batch, output)

    replay_recordings(monkeypatch)
    assert same_run(ZERO, "ppo.epochs=4", cls=Agent, engine=FAST).engine.name == "compiled"
