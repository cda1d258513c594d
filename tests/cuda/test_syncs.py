"""A tensor env is played without waiting for the GPU, and gives what it gives on the CPU."""

from functools import partial

import pytest
import torch

from ppo import PPO, EnvError, NonFiniteError, PPOError, PPOWarning, load_config, load_policy
from ppo.arrays import equal
from ppo.rollout import step_check
from tests.cuda.envs import Corridors
from tests.envs.simulators import stand_ins
from tests.harness import ROOT, checkpoint, make_agent, read_json

FOUR = "env.num_envs=4 run.device=auto env.info_keys=[age] eval.episodes=4"
ENVS = {
    "same step": ("env.markov_length=2 env.terminal_on_life_loss=true", Corridors),
    "next step": (
        "network.memory=gru network.image_symbols=256",
        partial(Corridors, mode="NextStep"),
    ),
    "a critic": ("ppo.critics.age={info_key: age, weight: -1}", Corridors),
    "batched": ("", partial(stand_ins.Batched, "cuda")),
    "rsl_rl": ("", partial(stand_ins.RslRlEnv, "cuda")),
}
pytestmark = pytest.mark.filterwarnings("ignore:The env gives no final observation")


def agent_on(device, *options, **arguments):
    env = partial(Corridors, device, **arguments)
    return make_agent(FOUR, f"run.device={device}", *options, env=env)


@pytest.mark.parametrize("engine", ["graph", pytest.param("eager", marks=pytest.mark.soak)])
@pytest.mark.parametrize("name", ENVS)
def test_a_longer_rollout_waits_no_more_often(cuda, name, engine):
    (options, env), counts = ENVS[name], []
    for steps in 8, 16:
        agent = make_agent(FOUR, options, f"ppo.rollout_steps={steps} run.engine={engine}", env=env)
        agent.collect()
        with cuda.counting_syncs() as syncs:
            agent.collect()
        counts.append(syncs)
    assert counts[0] == counts[1]
    assert counts[0].total() <= 15


def test_an_iteration_of_the_example_waits_a_few_times_however_many_steps_it_takes(cuda):
    counts = []
    for sizes in "8 1024 1", "16 512 3":
        keys = "ppo.rollout_steps", "ppo.minibatch_size", "ppo.epochs"
        overrides = [f"{key}={size}" for key, size in zip(keys, sizes.split(), strict=True)]
        agent = PPO(load_config(ROOT / "examples" / "tensor_env.yaml", overrides))
        agent.prepare()
        for _ in range(2):
            with cuda.counting_syncs() as syncs:
                agent.estimate(rollout := agent.collect())
                agent.update(rollout)
        counts.append(syncs.total())
    assert counts[0] == counts[1] <= 30


def test_minibatches_are_drawn_on_the_gpu_and_leave_the_cpus_numbers_alone(cuda):
    agent = agent_on("cuda")
    agent.prepare()
    agent.estimate(rollout := agent.collect())
    before = agent._PPO__parts.randomness.state_dict()
    agent.config = agent.config.replace("ppo", minibatch_size=24)
    agent.update(rollout)
    after = agent._PPO__parts.randomness.state_dict()
    assert (before["cpu"].equal(after["cpu"]), before["cuda"].equal(after["cuda"])) == (True, False)


def test_an_evaluation_stays_on_the_gpu_and_scores_as_on_the_cpu(cuda):
    agent = agent_on("cuda", "env.markov_length=2 network.memory=gru")
    agent.evaluator.open(4)
    with cuda.counting_syncs() as syncs:
        result = agent.evaluator.test()
    assert syncs.total() <= 12  # for 32 steps
    assert result == agent_on("cpu").evaluate()
    assert result.lengths == [2, 3, 4, 5]
    assert result.returns == pytest.approx([0.3, 0.9, 1.8, 3.0])
    assert result.successes == [False, False, True, True]


@pytest.mark.parametrize("random", [False, True])
def test_capped_and_stuck_episodes_are_counted_as_on_the_cpu(cuda, random):
    options = f"eval.max_episode_steps=4 env.stuck.patience=2 eval.random_when_stuck={random}"
    gpu, cpu = (agent_on(device, options, is_still=True).evaluate() for device in ("cuda", "cpu"))
    assert gpu == cpu
    assert (gpu.capped_episodes, gpu.stuck_steps, gpu.random_actions) == (1, 5, 5 * random)


@pytest.mark.parametrize("held", [2**30, 1000])
@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_a_rollout_and_its_metrics_are_those_of_the_cpu(cuda, mode, held, monkeypatch):
    monkeypatch.setattr(step_check, "_BYTES_HELD_FOR_CHECKS", held)
    gpu, cpu = (agent_on(device, "env.markov_length=2", mode=mode) for device in ("cuda", "cpu"))
    rollouts = gpu.collect(), cpu.collect()
    for name in "observations", "rewards", "terminated", "truncated", "valid", "steps", "masks":
        assert equal(*(getattr(rollout, name) for rollout in rollouts)), name
    close = partial(torch.testing.assert_close, check_device=False)
    close(*(rollout.final_states.parts for rollout in rollouts))
    found, expected = (
        {tag: x for tag, x in agent.collector.take_metrics().items() if "seconds" not in tag}
        for agent in (gpu, cpu)
    )
    assert found == pytest.approx(expected)
    assert {"info/age", "simulator/mean age", "simulator/episode/age"} <= found.keys()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("observation", "observation/place is NaN in env 2 at its step 21, during collection"),
        ("reward", "reward is infinite in env 2 at its step 21, during collection"),
        ("empty mask", "mask of env 2 allows nothing at its step 22, during collection"),
        ("mask entry", "entries must be 0 or 1, not 2"),
        ("room", r"\['room'\] 9 is outside its space"),
    ],
)
def test_a_fault_gets_the_diagnosis_that_it_gets_on_the_cpu(cuda, fault, message):
    errors = []
    for device in "cpu", "cuda":
        agent = agent_on(device, "eval.source=none", fault=(fault, 21))
        with pytest.raises(PPOError, match=message) as caught:
            agent.train()
        errors.append(caught.value)
    if isinstance(errors[0], NonFiniteError):
        assert errors[0].report["ranges"].keys() == errors[1].report["ranges"].keys()
        for name in "reward", "observation/place", "state/place", "step":
            torch.testing.assert_close(*(error.tensors[name] for error in errors), equal_nan=True)
    assert checkpoint(agent.run_dir)["training"]["steps"] == 64
    assert all(
        tensor.isfinite().all() for tensor in load_policy(agent.run_dir).state_dict().values()
    )


def test_a_nan_that_makes_the_env_crash_later_is_what_is_reported(cuda):
    class Choking(Corridors):
        def step(self, actions):
            if self.steps == 5:
                raise ValueError("the solver has diverged")
            return super().step(actions)

    with pytest.raises(NonFiniteError, match="is NaN in env 2 at its step 3"):
        make_agent(FOUR, env=partial(Choking, fault=("observation", 3))).collect()


def test_a_stuck_env_is_named_with_its_step(cuda):
    with pytest.warns(PPOWarning, match="env 2 has not changed for 3 steps, up to its step 3"):
        agent_on("cuda", "env.stuck.patience=3", is_still=True).collect()


def test_a_gpu_that_has_failed_for_good_leaves_a_failed_run_and_says_how_to_resume(
    gpu, monkeypatch
):
    def fail(*args):
        raise RuntimeError("CUDA error: device-side assert triggered")

    class Failing(Corridors):
        def step(self, actions):
            if self.steps == 20:
                monkeypatch.setattr(gpu, "sync", fail)
                fail()
            return super().step(actions)

    agent = make_agent(FOUR, "eval.source=none", env=Failing)
    with pytest.raises(EnvError, match="device-side assert") as caught:
        agent.train()
    assert read_json(agent.run_dir)["status"] == "failed"
    assert "--resume" in caught.value.__notes__[-1]
