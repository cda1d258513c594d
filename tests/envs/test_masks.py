import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ppo import ConfigError, PPOError, PPOWarning, load_policy
from ppo.policy.distributions import Categorical
from tests.harness import Recording, column, make_agent, needs, trained
from tests.mixed_envs import Masked, Sampler, play

pytestmark = pytest.mark.usefixtures("warm_processes")

every_source = pytest.mark.parametrize("source", ["info", "observation", "method"])
PROCESS = "env.backend=process env.workers=2 eval.episodes=1"


@pytest.mark.parametrize(
    ("source", "backend"),
    [
        *[(source, "env.backend=sync") for source in ("info", "observation", "method")],
        ("observation", PROCESS),
        # A worker reads masks with the sync backend, and shares them alike from every source.
        *[pytest.param(source, PROCESS, marks=pytest.mark.soak) for source in ("info", "method")],
    ],
)
def test_two_legal_actions_of_3000(source, backend):
    """The env raises on an illegal action."""
    agent = trained(backend, "ppo.entropy_coef=100", env=lambda: Masked(source, 3000))
    assert agent.config.env.action_mask == source
    assert column(agent.run_dir, "policy_entropy") == pytest.approx([np.log(2)] * 4, abs=1e-3)
    assert np.isfinite(column(agent.run_dir, "update_gradient_norm")).all()
    assert agent.network.input_shape == (1, 1)  # the mask is no input
    assert 0 < play(load_policy(agent.run_dir), Masked(source, 3000), 9, deterministic=False) < 3


@every_source
@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_in_every_mode(source, mode):
    envs = SyncVectorEnv([lambda: Masked(source)] * 3, autoreset_mode=mode)
    assert make_agent(env=envs).train().mean_length == 3


def test_a_method_in_gymnasiums_workers():
    envs = AsyncVectorEnv([lambda: Masked("method")] * 2)
    assert make_agent(env=envs).train().mean_length == 3
    envs.close()


def test_the_best_legal_action_is_learned():
    options = "env.num_envs=16 ppo.total_steps=6000 ppo.learning_rate=1e-2 eval.episodes=30"
    assert make_agent(options, env=lambda: Masked(n=4)).train().mean_return == 3


class Choices(Sampler):
    """Only one value of each choice is legal."""

    def __init__(self, form):
        super().__init__(
            action_space=spaces.MultiDiscrete([[2, 3], [1, 4]], start=[[5, 0], [0, -1]])
        )
        self.form = form

    def action_masks(self):
        masks = np.int8([0, 1]), np.int8([0, 0, 1]), np.int8([1]), np.int8([1, 0, 0, 0])
        return np.concatenate(masks) if self.form == "flat" else (masks[:2], masks[2:])


@pytest.mark.parametrize("form", ["flat", "nested"])
def test_multidiscrete_masks(form):
    make = Recording(lambda: Choices(form))
    policy = trained(env=make).policy
    actions = [action for env in make.envs for action in env.actions]
    actions += list(policy.act(np.zeros((2, 2)), [Choices(form).action_masks()] * 2, False))
    assert np.unique(actions, axis=0).tolist() == [[[6, 2], [0, -1]]]


@pytest.mark.parametrize("backend", ["", "env.backend=process env.workers=1"])
def test_an_empty_mask_on_a_live_step_names_the_env_and_the_step(backend):
    with pytest.raises(PPOError, match="mask of env 0 allows nothing at its step 8, during coll"):
        trained(backend, env=lambda: Masked(empty_at=7))
    with pytest.raises(PPOError, match="mask of env 0 allows nothing at its step 2, during eval"):
        trained(backend, env=Masked, eval_env=lambda: Masked(empty_at=1))


def test_random_actions_repeats_restarts_and_the_trial_for_workers_are_legal_too():
    class Still(Masked):
        def observe(self):
            return np.float32([0]), super().observe()[1]

    options = "env.stuck={patience: 1, action: truncate} eval.random_when_stuck=true"
    assert make_agent(options, env=Still).train().random_actions == 4
    assert (
        1 < make_agent("env.action_repeat=3 eval.episodes=20", env=Masked).train().mean_length < 3
    )
    agent = make_agent("env.id=tests.mixed_envs:Masked ppo.total_steps=1e5 env.workers=2")
    assert "a step takes" in agent.collector.envs.reason


def test_the_unluckiest_draw_is_legal(monkeypatch):
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.tensor([[0.99, 0.0]]))
    assert Categorical(torch.zeros(1, 2)).masked(torch.tensor([[False, True]])).sample() == 1


def with_masks(at_reset, at_step, action_space=None):
    class Env(Sampler):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": at_reset}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": at_step}

    return lambda: Env(action_space=action_space)


@pytest.mark.parametrize(
    ("at_reset", "at_step", "message"),
    [
        ([1, 1], None, r"info\['action_mask'\] of env 0 is missing"),
        ([1, 1, 1], None, r"has 3 entries, but Discrete\(2\) needs 2"),
        ([0, -np.inf], None, "must be 0 or 1, not -inf"),
        ("ab", None, "must hold bools or numbers"),
    ],
)
def test_a_bad_mask_is_refused_unless_masks_are_off(at_reset, at_step, message):
    with pytest.raises(PPOError, match=message):
        trained("env.action_mask=info", env=with_masks(at_reset, at_step))
    unmasked = trained("env.action_mask=none", env=with_masks(at_reset, at_step))
    assert column(unmasked.run_dir, "policy_entropy")[0] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.parametrize(
    ("at_reset", "at_step", "message"),
    [
        (None, [1, 1], r"reset\(\) does not"),
        ([1, 1, 1], None, "has 3 entries"),
        ("ab", None, "bools"),
    ],
)
def test_what_is_no_mask_ends_no_run_unless_it_was_named(at_reset, at_step, message):
    with pytest.warns(PPOWarning, match=f"is not used as a mask: .*{message}"):
        assert trained(env=with_masks(at_reset, at_step)).config.env.action_mask == "auto"


def test_a_mask_is_never_dropped_in_silence():
    with pytest.warns(PPOWarning, match="masks apply only to Discrete and MultiDiscrete"):
        make_agent(env=with_masks([1, 1], [1, 1], spaces.MultiBinary(1)))
    with pytest.warns(PPOWarning, match=r"act\(\) got none"):
        make_agent(env=Masked).policy.act([0])
    with pytest.raises(PPOError, match="is missing"):
        trained(env=Masked, eval_env=lambda: Masked("method"))


@needs("envpool")
def test_envpool_would_lose_taxis_masks():
    (name,) = [env_id for env_id in gym.registry if env_id.startswith("Taxi-")]
    with pytest.raises(ConfigError, match=r"env\.backend: envpool has neither"):
        make_agent(f"env.id={name} env.backend=envpool")
