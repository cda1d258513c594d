"""Each family of options and each example trains, resumes and is evaluated on the GPU."""

import json

import pytest
import torch

from ppo import PPO, PPOWarning, load_config
from ppo.__main__ import main
from tests.costly_envs import TAUGHT
from tests.harness import EVERYTHING, ROOT, read_json, tiny_config, trained

SIMULATOR = "env.id=tests.envs.simulators.stand_ins:Batched env.kwargs.device=cuda"
FAMILIES = {
    "discrete": "ppo.target_kl=0.01 ppo.value_clip=0.2 ppo.max_rollbacks=1 ppo.minibatch_size=12",
    "continuous": "env.id=Pendulum-v1 ppo.std={initial_value: 1} ppo.reward_clip=5 "
    "ppo.learning_rate={decay_type: adaptive, initial_value: 1e-3}",
    "tabular": "env.id=FrozenLake-v1 network.shared=true network.one_hot_limit=4",
    "images": "env.id=tests.toy_envs:Spot env.resize=[16,16] "
    "env.markov_length=2 network.policy=[{out_channels: 4, kernel_size: 8, stride: 8}, 8]",
    "nested, text, masks, GRU and gSDE": EVERYTHING[0],
    "LSTM, beta and priorities": EVERYTHING[1],
    "critics and changed envs": TAUGHT,
    "simulator": f"{SIMULATOR} env.kwargs.num_envs=2 ppo.sde_steps=2",
}
EXAMPLES = sorted((ROOT / "examples").rglob("*.yaml"))
SHORT = ["ppo.rollout_steps=8", "ppo.epochs=1", "run.device=cuda", "run.engine=graph"]
SHORT += ["eval.episodes=2", "eval.test_episodes=2", "eval.max_episode_steps=10"]
SHORT += ["eval.every=0", "eval.target_return=null", "run.verbose=false", "run.checkpoint_every=1"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(were cut off|never scored|are not scored)")


def check_train_resume_and_evaluate(config, capsys):
    """A run that goes on from its first checkpoint ends as the unbroken one does."""
    config = load_config(config, SHORT)
    size = PPO(config).config.rollout_size
    unbroken = PPO(load_config(config, [f"ppo.total_steps={2 * size}", "run.dir=run"]))
    unbroken.train()
    assert unbroken.engine.name == "graph"
    assert all(weight.is_cuda for weight in unbroken.network.parameters())

    checkpoints = unbroken.run_dir / "checkpoints"
    (checkpoints / "previous.pt").replace(checkpoints / "last.pt")
    resumed = PPO.resume("run")
    assert resumed.steps == size
    result = resumed.train()
    torch.testing.assert_close(resumed.policy.state_dict(), unbroken.policy.state_dict())

    assert main(["evaluate", "run", "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored["returns"] == pytest.approx(result.returns, rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_of_options(cuda, family, capsys):
    check_train_resume_and_evaluate(tiny_config(FAMILIES[family]), capsys)


def example_case(path):
    """On the emulated GPU, the families of options and three examples stand for the others."""
    distinct = ("intrinsic_reward", "pointer", "tensor_env")
    repeats = path.stem not in distinct and not torch.cuda.is_available()
    marks = [pytest.mark.soak] if repeats else []
    return pytest.param(path, marks=marks, id=f"{path.parent.name}/{path.stem}")


@pytest.mark.parametrize("example", [example_case(path) for path in EXAMPLES])
def test_an_example(cuda, example, capsys):
    check_train_resume_and_evaluate(load_config(example, ["ppo.minibatch_size=32"]), capsys)


def test_a_resume_on_a_gpu_promises_no_bits_and_notices_another_model(gpu, capsys):
    run = trained("run.device=cuda run.verbose=true ppo.total_steps=32").run_dir
    PPO.resume(run, ["ppo.total_steps=64"]).train()
    assert "at step 32, with all its state (a GPU need not repeat" in capsys.readouterr().out
    gpu.name = "newer GPU"
    with pytest.warns(PPOWarning, match="the GPU was emulated GPU and is now newer GPU"):
        PPO.resume(run, ["ppo.total_steps=96"]).train()
    assert read_json(run)["hardware"]["gpu"] == "newer GPU"
