import collections
import dataclasses
import random
import shutil
import threading
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from torch import nn

from ppo import PPO, ConfigError, PPOWarning, load_policy
from ppo.__main__ import main
from tests.crashes import BASE, crashed, resumes_exactly
from tests.harness import (
    EVERYTHING,
    ROOT,
    checkpoint,
    column,
    events,
    make_agent,
    needs,
    read_json,
    same_weights,
    trained,
)
from tests.toy_envs import Counter

pytestmark = pytest.mark.usefixtures("warm_processes")

EXAMPLES = f"python_path=[{ROOT / 'examples'}]"


@pytest.mark.parametrize(
    "overrides",
    [
        "",
        "env.backend=sync env.markov_length=3 env.action_repeat=2 ppo.clip.initial_value=1",
        "env.id=Pendulum-v1 ppo.std={decay_type: cosine, initial_value: 0.7} ppo.sde_steps=5 "
        "env.kwargs.max_episode_steps=40 "
        "ppo.learning_rate={decay_type: adaptive, initial_value: 1e-3}",
        "env.id=Acrobot-v1 env.kwargs.max_episode_steps=40 "
        "ppo.learning_rate={decay_type: exponential, initial_value: 1e-2}",
        "env.id=MountainCarContinuous-v0 env.backend=process env.workers=2 "
        "env.kwargs.max_episode_steps=40",
        "env.id=Taxi env.kwargs.max_episode_steps=40 env.stuck={patience: 2, action: truncate}",
        "env.id=Blackjack-v1 network.memory=lstm",
        pytest.param(EVERYTHING[0], marks=pytest.mark.soak),  # it is resumed on a fast engine too
        EVERYTHING[1],
        f"{EXAMPLES} agent=kl_penalty:KLPenaltyPPO",
        f"{EXAMPLES} agent=intrinsic_reward:CuriousPPO",
        f"{EXAMPLES} env.id=tensor_env:Reach env.kwargs={{num_envs: 2, device: cpu}}",
        pytest.param("env.id=Hopper-v5 env.kwargs.max_episode_steps=40", marks=needs("mujoco")),
        pytest.param(
            "env.id=MiniGrid-Dynamic-Obstacles-5x5-v0 env.kwargs.max_steps=20",
            marks=[needs("minigrid"), pytest.mark.soak],  # EVERYTHING has text too
        ),
    ],
)
def test_a_resumed_run_is_the_unbroken_one(overrides):
    agent, _ = resumes_exactly(overrides)
    assert [event.step for event in events(agent.run_dir).Scalars("loss/total")] == [
        *range(32, 193, 32)
    ]
    assert read_json("run")["resumes"][0]["exact"]


def test_a_run_that_is_resumed_twice_in_one_episode():
    pendulum = "env.id=Pendulum-v1 eval.every=0"
    crashed(pendulum)
    agent = PPO.resume("run")
    agent.on_iteration_end = lambda metrics: agent.steps == 128 and agent.stop()
    agent.train()
    PPO.resume("run").train()
    assert read_json("run")["steps"] == 128  # it was stopped on purpose
    PPO.resume("run", ["ppo.total_steps=190"]).train()
    assert same_weights(checkpoint("run")["policy"], trained(BASE, pendulum).policy.state_dict())


@dataclasses.dataclass
class Tally:
    total: float = 0.0


class Stateful(PPO):
    class Options(PPO.Options):
        gain: float = 1.0

    def on_train_start(self):
        self.gain, self.calls, self.tally = self.options.gain, 0, Tally()
        self.gains, self.token = torch.full((2,), self.options.gain), random.SystemRandom().random()
        self.recent, self.counts = collections.deque(maxlen=3), collections.Counter()
        self.array, self.generator = np.zeros(2, np.float32), np.random.default_rng(1)
        self.temperature, self.twins = nn.Parameter(torch.ones(())), [nn.Linear(1, 1), 0]
        self.hidden = nn.Linear(1, 1).requires_grad_(False)
        self.side_optimizer = torch.optim.SGD(self.hidden.parameters(), 0.1)

    def compute_rewards(self, rollout):
        self.calls += 1
        self.recent.append(np.float32(random.random() + np.random.rand()))
        self.counts[self.calls % 2, "key"] += 1
        self.array += self.generator.random(2)
        self.tally.total += 1
        self.twins[1] += 1
        self.side_optimizer.param_groups[0]["lr"] += 1
        self.latest = rollout.values.mean() + getattr(self, "latest", 0)
        numbers = [self.calls, *self.recent, *self.counts.values(), *self.array, self.tally.total]
        numbers += [self.twins[1], self.side_optimizer.param_groups[0]["lr"], self.latest]
        return (
            rollout.rewards + self.gain * torch.tensor(float(sum(numbers))).sin() * rollout.values
        )

    def losses(self, batch, output):
        return super().losses(batch, output) | {"own": (self.temperature * output.value).mean()}


def test_a_subclasss_own_state_comes_back_and_a_new_option_takes_effect():
    agent, _ = resumes_exactly(cls=Stateful)
    assert (agent.calls, agent.recent.maxlen, type(agent.counts)) == (6, 3, collections.Counter)
    unchanged = PPO.resume("run")
    unchanged.train()
    assert unchanged.token == agent.token
    again = PPO.resume("run", ["options.gain=2", "ppo.total_steps=224"])
    again.train()
    assert (again.gain, again.gains.tolist(), again.calls) == (2, [2, 2], 7)


class Forgetful(Counter):
    def __init__(self, part):
        super().__init__(length=99)
        self.part = part

    def step(self, action):
        observation, reward, *rest = super().step(action)
        noise = random.SystemRandom().random()
        return (
            observation + noise * (self.part == "seen"),
            reward + noise * (self.part == "paid"),
            *rest,
        )


class Connected(PPO):
    def on_train_start(self):
        self.connection = threading.Lock()


@pytest.mark.parametrize(
    ("overrides", "later", "reason"),
    [
        (f"env.id={__name__}:Forgetful env.kwargs.part=seen", [], "show other observations"),
        (f"env.id={__name__}:Forgetful env.kwargs.part=paid", [], "env 0 gave other rewards"),
        ("env.id=Pendulum-v1 env.max_replay_steps=9", [], "32 steps into its episode, too many"),
        ("env.id=Pendulum-v1 env.max_replay_steps=9 env.backend=process", [], "too many"),
        ("", ["env.backend=sync"], "another kind of backend"),
        ("", ["env.num_envs=4"], r"env\.num_envs has changed"),
        ("", ["run.threads=2"], "the thread count was 1/1 and is now 2/1"),
        (f"agent={__name__}:Connected", [], r"self\.connection \(a lock\) cannot be saved"),
        pytest.param("env.backend=envpool", [], "envpool backend cannot", marks=needs("envpool")),
    ],
)
def test_what_cannot_be_restored_is_said_and_the_run_goes_on(overrides, later, reason):
    crashed(overrides)
    with pytest.warns(PPOWarning, match=f"The resume is inexact: .*{reason}"):
        PPO.resume("run", later).train()
    steps = column("run", "step")
    assert (steps[:3], steps[-1], sorted(set(steps))) == ([0, 32, 64], 192, steps)
    assert not read_json("run")["resumes"][0]["exact"]


def test_without_replay_only_the_first_episode_is_seeded():
    seeds = trained("env.max_replay_steps=0", env=Counter).collector.envs.envs[0].seeds
    assert [seed is None for seed in seeds[:3]] == [False, True, True]


def test_a_vector_env_without_a_state_dict_begins_new_episodes():
    def envs():
        return {key: SyncVectorEnv([lambda: Counter(99)] * 2) for key in ("env", "eval_env")}

    crashed(**envs())
    with pytest.warns(PPOWarning, match="cannot save SyncVectorEnv in mid-episode"):
        PPO.resume("run", **envs()).train()
    assert column("run", "train_length") == []


def test_a_larger_budget_extends_a_finished_run_and_stretches_its_schedules(capsys):
    trained("run.dir=run ppo.learning_rate={initial_value: 8e-3} ppo.clip={initial_value: 0.8}")
    assert main(["train", "--resume", "run", "ppo.total_steps=2^8", "run.verbose=true"]) == 0
    assert "at step 128, exactly" in capsys.readouterr().out
    assert column("run", "step") == [*range(32, 257, 32)]
    expected = np.array([8, 6, 4, 2, 4, 3, 2, 1])
    assert column("run", "schedule_learning_rate") == pytest.approx(expected * 1e-3)
    assert column("run", "schedule_clip") == pytest.approx(expected * 0.1)
    assert [event.step for event in events("run").Scalars("test/return")] == [256]
    assert sorted(column("run", "time")) == column("run", "time")


@pytest.mark.parametrize(
    ("rate", "expected"),
    [("5e-4", [5e-4] * 4), ("{decay_type: exponential, initial_value: 1}", 0.9 ** np.arange(2, 6))],
)
def test_a_new_schedule_starts_where_the_run_is(rate, expected):
    crashed()
    PPO.resume("run", [f"ppo.learning_rate={rate}", "ppo.epochs=1"]).train()
    assert column("run", "schedule_learning_rate")[2:] == pytest.approx(expected)


def test_an_edited_config_file_counts_as_overrides():
    crashed()
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("total_steps: 192", "total_steps: 96"))
    PPO.resume("run").train()
    assert read_json("run")["steps"] == 96
    file.write_text(file.read_text().replace("activation: tanh", "activation: relu"))
    with pytest.raises(ConfigError, match=r"config\.yaml:\d+: network\.activation: is part of"):
        PPO.resume("run")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("network.policy=[8]", "command line: network.policy: is part of the policy, which was"),
        ("network.memory=gru", "network.memory: is part of"),
        ("env.markov_length=2", "env.markov_length: is part of"),
        ("ppo.normalize_observations=false", "ppo.normalize_observations: is part of"),
        ("ppo.std=0.1", "ppo.std: a trainable std"),
        ("run.seed=1", "run.seed: cannot change"),
        ("env.id=MountainCarContinuous-v0", "the env's observation_space is"),
        (f"agent={__name__}:Stateful", "is in only one of them"),
    ],
)
def test_a_change_to_the_policy_is_refused_by_name_and_the_run_is_untouched(
    override, message, capsys
):
    crashed("env.id=Pendulum-v1")
    before = {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")}
    assert main(["train", "--resume", "run", override]) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path("run").rglob("[!.]*.*")}
    PPO.resume("run").close()


def test_what_is_no_run_or_has_lost_its_checkpoints_is_refused():
    crashed()
    for run, message in (
        ("gone", "no run folder"),
        (".", "Runs inside it"),
        ("run/run.json", "a file"),
    ):
        with pytest.raises(ConfigError, match=message):
            PPO.resume(run)
    shutil.rmtree("run/checkpoints")
    with pytest.raises(ConfigError, match="has no last checkpoint"):
        PPO.resume("run")


def test_init_from_starts_a_new_run_with_anothers_policy():
    parent = trained("env.id=Pendulum-v1 env.markov_length=2 network.activation=relu run.dir=old")
    options = "env.id=Pendulum-v1 run.init_from=old run.seed=1 ppo.total_steps=32"
    child = make_agent(options, "env.kwargs.g=5")
    assert same_weights(parent.policy.state_dict(), child.policy.state_dict())
    assert (child.steps, child.config.network.activation) == (0, "relu")
    assert make_agent(options, "ppo.std=0.25").network.action_head.log_std.exp() == 0.25
    for override, message in [
        ("network.policy=[8]", r"network\.policy: is part of the policy"),
        ("env.id=MountainCarContinuous-v0", r"run\.init_from: the env's observation_space"),
        ("run.init_from=gone", r"run\.init_from: there is no run folder"),
    ]:
        with pytest.raises(ConfigError, match=message):
            make_agent(options, override)
    child.train()
    shutil.rmtree("old")
    assert PPO.resume(child.run_dir, ["ppo.total_steps=64"]).train().episodes == 2


@pytest.mark.parametrize(("number", "action"), [(1, 0.103676), (2, 0.103676)])
def test_the_saved_run_of_every_format_loads_and_resumes(number, action):
    shutil.copytree(ROOT / "tests" / "saved_runs" / f"format_{number}", "run")
    policy = load_policy("run")
    assert policy.act([0.6, 0.8, 2.0]).tolist() == pytest.approx([action], abs=1e-5)
    assert load_policy("run", "best").act([1, 0, 0]) in gym.make("Pendulum-v1").action_space
    rows = column("run", "loss_total")
    agent = PPO.resume("run", ["ppo.total_steps=128"])
    assert agent.config.ppo.recompute_advantages is False  # as they were trained
    with warnings.catch_warnings(record=True, action="always") as caught:
        agent.train()
    # Another NumPy or CPU may round the replayed episodes differently; nothing else may lose them.
    lost = [str(each.message) for each in caught if "new episodes" in str(each.message)]
    allowed = ["format 1"] if number == 1 else ["other rewards", "other observations"]
    assert all(any(reason in message for reason in allowed) for message in lost)
    assert lost or number > 1
    assert column("run", "loss_total")[:2] == rows
    assert [event.step for event in events("run").Scalars("loss/total")] == [32, 64, 96, 128]
    assert {float(each["step"]) for each in agent.optimizer.state.values()} == {4 * 2}
