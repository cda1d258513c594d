"""Whole runs on the fused engine."""

import inspect
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from ppo import PPO, ActorCritic, NonFiniteError, PPOError, PPOWarning, load_config
from ppo.engines.choice import EngineChoice
from ppo.engines.loop import RowLoop
from ppo.engines.table import ENGINES
from tests.crashes import BASE, crashed, differences
from tests.engines.fusion.compiling import needs_compiler
from tests.engines.test_compiled import SCHEDULES_AND_STOPS, Decaying
from tests.harness import EVERYTHING, column, make_agent, python, read_json, trained
from tests.replaying import assert_same_run

pytestmark = needs_compiler
FUSED = "run.engine=fused"


@pytest.fixture
def auto_fuses(monkeypatch):
    """`auto` takes the fused engine for the minibatch step, however short the run."""
    monkeypatch.setattr("ppo.assembly.engine_choices.STEPS_WORTH_COMPILING", 100)


def fused_and_eager(*options, **arguments):
    """Train on both engines, and check that they agree in weights, losses, KL stops and scores."""
    fast = trained(*options, FUSED, **arguments)
    eager = trained(*options, "run.engine=eager", **arguments)
    torch.testing.assert_close(
        fast.policy.state_dict(), eager.policy.state_dict(), atol=2e-4, rtol=2e-4
    )
    for name in "loss_total", "update_epochs", "eval_return":
        expected = pytest.approx(column(eager.run_dir, name), rel=2e-3, abs=1e-5)
        assert column(fast.run_dir, name) == expected
    return fast


@pytest.mark.parametrize(
    "options",
    [
        f"{EVERYTHING[1]} ppo.sequence_length=2 network.image_symbols=0 env.markov_length=2",
        pytest.param(EVERYTHING[0], marks=pytest.mark.soak),
        pytest.param(EVERYTHING[1], marks=pytest.mark.soak),
        pytest.param("env.id=Taxi-v4", marks=pytest.mark.soak),
    ],
)
def test_a_subclass_with_schedules_kl_stops_masks_and_memory_agrees_with_eager(options):
    agent = fused_and_eager(options, SCHEDULES_AND_STOPS, "eval.every=64", cls=Decaying)
    engines = agent.engine, agent.collector.actor.engine, agent.evaluator.recorded_player.engine
    assert {engine.name for engine in engines} == {"fused"}
    assert min(column(agent.run_dir, "update_epochs")) < 12


class Hoarder(gym.Wrapper):
    """Keeps the very arrays that it is given, and then spoils them."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=7))

    def reset(self, **options):
        self.last = np.zeros(1, np.float32)
        return self.env.reset(**options)

    def step(self, action):
        result = self.env.step((action + self.last) / 2)
        self.last = action
        action *= 0.5
        return result


class Centred(PPO):
    """Its loss needs the whole minibatch's mean before it can go on with each sample."""

    def losses(self, batch, output):
        spread = (output.value - output.value.mean()).abs().mean()
        return super().losses(batch, output) | {"spread": 0.1 * spread}


def test_threads_and_short_blocks_agree_with_eager_and_resume_exactly():
    options = (
        "env.num_envs=5 ppo.rollout_steps=30 ppo.minibatch_size=150 ppo.total_steps=600 "
        "run.threads=2 ppo.recompute_advantages=true eval.every=300"
    )
    unbroken = fused_and_eager(BASE, options, cls=Centred, env=Hoarder)
    crashed(options, FUSED, at=450, cls=Centred, env=Hoarder)
    Centred.resume("run", env=Hoarder).train()
    assert not differences(Path("run"), unbroken.run_dir)


class Replacing(torch.optim.SGD):
    """Gives each weight new memory in every step, as some hand-written optimizers do."""

    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight.data = weight.data - 0.05 * weight.grad


@pytest.mark.parametrize("optimizer", [torch.optim.RMSprop, Replacing])
def test_another_optimizer_keeps_a_native_forward_and_backward_pass(optimizer):
    class Agent(PPO):
        def build_optimizer(self, groups):
            options = {"eps": 1e-3} if optimizer is torch.optim.RMSprop else {}
            return optimizer(groups, **options)

    assert fused_and_eager("ppo.minibatch_size=16", cls=Agent).engine.name == "fused"


def test_another_optimizer_is_not_split_from_hooks_that_only_backward_runs(auto_fuses):
    class Agent(PPO):
        def build_optimizer(self, groups):
            self.network.value_head.bias.register_post_accumulate_grad_hook(clear_gradient)
            return torch.optim.SGD(groups)

    def clear_gradient(weight):
        weight.grad.zero_()

    with pytest.warns(PPOWarning, match="post-accumulate hook. Using the eager engine"):
        agent = trained(cls=Agent)
    assert agent.network.value_head.bias.item() == 0


def test_the_proof_sees_a_small_result_that_is_wrong(monkeypatch):
    def build(graph, inputs):
        return lambda: [graph(*inputs)[0] * torch.tensor([1, 3])]

    monkeypatch.setitem(ENGINES, "fused", replace(ENGINES["fused"], build=build))
    choice = EngineChoice("fused", "", required=True)
    loop = RowLoop("step", lambda x: {"a": x.sum(), "b": x.sum() / 1000}, choice, can_change=False)
    with pytest.raises(PPOError, match="one of its results differs"):
        loop.start(torch.ones(2))


class Moving(PPO):
    def on_iteration_end(self, metrics):
        if self.iteration == 1:
            for weight in self.network.parameters():
                weight.data = weight.data / 2


class Tracking(ActorCritic):
    def __init__(self, spec):
        super().__init__(spec)
        self.seen = torch.nn.Buffer(torch.zeros(1, 4))

    def forward(self, states):
        return super().forward(states - self.seen.lerp_(states.mean(0), 0.01))


@pytest.mark.filterwarnings("ignore:The probability ratio")
@pytest.mark.parametrize("cls", [Moving, type("Agent", (PPO,), {"network_class": Tracking})])
def test_scoring_follows_weights_that_move_and_networks_that_keep_state(cls):
    fused_and_eager("ppo.recompute_advantages=true ppo.epochs=4 ppo.learning_rate=0.01", cls=cls)


def test_a_distribution_that_checks_its_arguments_is_told_how_not_to():
    class Agent(PPO):
        def entropy_loss(self, batch, output):
            return -torch.distributions.Categorical(logits=output.features).entropy().mean()

    with pytest.raises(PPOError, match=r"test_fused.py:\d+; give the .* validate_args=False"):
        trained(FUSED, "ppo.entropy_coef=0.1", cls=Agent)


def test_a_nan_is_reported_and_the_update_undone():
    class Agent(PPO):
        def losses(self, batch, output):
            return super().losses(batch, output) | {"bad": (-output.ratio).log().mean()}

    agent = make_agent(FUSED, cls=Agent)
    before = [weight.clone() for weight in agent.network.parameters()]
    with pytest.raises(NonFiniteError, match="loss/bad"):
        agent.train()
    assert all(map(torch.equal, before, agent.network.parameters()))


class Exotic(PPO):
    def losses(self, batch, output):
        odd = torch.special.i0(output.value).mean()
        return super().losses(batch, output) | {"odd": odd}


def test_an_operation_that_is_not_covered_falls_back_with_its_name_and_line(auto_fuses):
    line = inspect.getsourcelines(Exotic.losses)[1] + 1
    cause = rf"the operation aten\.i0 in losses\(\) at test_fused\.py:{line}\."
    with pytest.warns(PPOWarning, match=f"{cause} Using the eager engine") as caught:
        agent = trained(cls=Exotic)
    assert len(caught) == 1
    assert_same_run(agent, trained("run.engine=eager", cls=Exotic))
    with pytest.raises(PPOError, match=cause):
        trained(FUSED, cls=Exotic)


def test_a_long_run_falls_back_to_compiled_and_resumes_on_it(monkeypatch):
    def replay(graph, inputs):
        return torch.no_grad()(lambda: graph(*inputs))

    monkeypatch.setattr("ppo.assembly.engine_choices.STEPS_WORTH_COMPILING", 1)
    kind = replace(ENGINES["compiled"], build=replay, obstacle=lambda workload: None)
    monkeypatch.setitem(ENGINES, "compiled", kind)
    with pytest.warns(PPOWarning, match="aten.i0 .* Using the compiled engine"):
        crashed(cls=Exotic)
    Exotic.resume("run").train()
    facts = read_json("run")
    assert (facts["engine"]["name"], facts["resumes"][0]["exact"]) == ("compiled", True)


def test_a_run_that_began_eagerly_resumes_eagerly_and_so_exactly(monkeypatch):
    unbroken = trained(BASE)
    crashed()
    monkeypatch.setattr("ppo.assembly.engine_choices.STEPS_WORTH_COMPILING", 100)
    PPO.resume("run").train()
    assert not differences(Path("run"), unbroken.run_dir)


def test_a_compiler_that_fails_costs_only_speed(auto_fuses, monkeypatch):
    monkeypatch.setenv("CC", "false")
    with pytest.warns(PPOWarning, match="false has failed.*Using the eager engine"):
        agent = trained()
    assert_same_run(agent, trained("run.engine=eager"))


def test_neither_an_eager_nor_a_fused_run_imports_torchs_compiler():
    program = (
        "import sys\n"
        "from tests.harness import PPO, trained\n"
        "PPO.resume(trained().run_dir, ['ppo.total_steps=160']).train()\n"
        "trained('run.engine=fused', cls=type('Agent', (PPO,), {}))\n"
        "print({'torch._dynamo', 'torch._inductor', 'sympy'} & set(sys.modules))\n"
        "import torch._dynamo\n"
        "trained('run.engine=fused')\n"
    )
    result = python("-c", program)
    assert (result.stdout.strip(), result.returncode) == ("set()", 0), result.stderr


@pytest.mark.soak
def test_the_fused_engine_learns_cartpole():
    short = [FUSED, "run.device=cpu", "ppo.total_steps=40_000", "eval.every=0"]
    assert PPO(load_config("cartpole", [*short, "eval.test_episodes=10"])).train().mean_return > 400
