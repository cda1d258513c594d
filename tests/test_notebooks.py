"""ppo in a real Jupyter kernel. The tests' own process is the other one, which lacks the cells."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from ppo import PPO, ConfigError, load_policy
from ppo.__main__ import main
from tests.harness import ROOT, TINY, events, needs, read_json

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

CLASSES = """
import dataclasses

import gymnasium as gym
import numpy as np
import torch

import ppo

class Walk(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Discrete(2)
    steps_ever = 0  # a record, which the env itself never reads

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(3)), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 2 * action - 1
        self.t += 1
        self.steps_ever += 1
        return np.float32([self.x]), 1.0, False, self.t == 5, {}

def make_walk():
    return Walk()

class Shifted(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + 1

class Encoder(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 3)

    def forward(self, frames):
        return super().forward(frames[:, -1])

class Network(ppo.ActorCritic):
    def forward(self, states):
        return super().forward(2 * states)

@dataclasses.dataclass
class Bonus:
    size: float = 0.0

class Agent(ppo.PPO):
    network_class = Network

    def on_train_start(self):
        self.bonus = Bonus()

    def compute_rewards(self, rollout):
        self.bonus.size += 0.5
        return rollout.rewards + self.bonus.size
"""
SETUP = f"""
import time, warnings
import ppo
warnings.simplefilter("error", ppo.PPOWarning)  # such as that of an inexact resume

def config(name, *overrides):
    return ppo.load_config(None, [*{TINY}, "run.verbose=false", f"run.dir={{name}}", *overrides])
"""
CELLS = {
    "setup": SETUP,
    "classes": CLASSES,
    "train": """
stale = Agent(config("stale"), env=Walk)
Agent(config("agent")).train()
ppo.PPO(config("function"), env=make_walk).train()
ppo.PPO(config("env", "env.id=__main__:Walk")).train()
ppo.PPO(config("wrapper", "env.wrappers=[__main__:Shifted]")).train()
ppo.PPO(config("encoder", "network.encoders.observation=__main__:Encoder")).train()
""",
    "classes again": CLASSES,
    "train on": """
stale.train()
ppo.PPO.resume("stale", ["ppo.total_steps=160"], env=Walk).train()
for name in "agent", "env", "wrapper", "encoder":
    ppo.PPO.resume(name, ["ppo.total_steps=160"]).train()
""",
    "workers": """
gym.register("Walk-v0", entry_point="__main__:Walk")
options = "env.backend=process", "env.num_envs=1", "eval.source=training"
Agent(config("registered", *options, "env.id=Walk-v0", "env.wrappers=[__main__:Shifted]")).train()
Agent(config("sent", *options), env=make_walk).train()
""",
    "progress": """
ppo.PPO(config("<b>shown", "run.verbose=true", "ppo.total_steps=100", "eval.every=32")).train();
""",
    "pieces": """
agent = ppo.PPO(config("pieces", "run.verbose=true"))
for _ in range(2):
    agent.train(steps=32)
""",
    "next piece": "agent.train(steps=32)\nagent.close()",
    "waiting": """
from ppo.envs.quiet import silence
from ppo.records.sinks.terminal import ProgressDisplay
from ppo.system import waiting

waiting.FIRST_NOTICE, waiting._BETWEEN_LOOKS = 0.0, 0.01
waits, progress = waiting.Waits.on_stream(1, quiet=True), ProgressDisplay(10, enabled=True)

def wait(text):
    asked = []
    with waits.on(lambda: asked.append(text) or text), silence():
        while not asked:
            time.sleep(0.01)
        with waits._lock:  # which is held until the notice has been given
            pass

wait("starting")
progress.start({}, 3)
waits.show = progress.show_wait
wait("<b>slow</b> \\x1b[2J")
""",
}


def execute(notebook, folder):
    """Run a notebook's cells in a new kernel, which works in `folder`."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder / ".ipython")}
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(folder)}})
    return client.execute(env=environment)


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.output_type == "stream")


def bars(cell):
    shown = [output.data for output in cell.outputs if output.output_type == "display_data"]
    return [data for data in shown if "<progress" in data.get("text/html", "")]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """The folder that CELLS have run in, and those cells with their outputs, by name."""
    folder = tmp_path_factory.mktemp("kernel")
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS.values()]
    notebook = execute(nbformat.v4.new_notebook(cells=cells), folder)
    return folder, dict(zip(CELLS, notebook.cells, strict=True))


@pytest.fixture
def runs(kernel):
    """Copies of the kernel's runs, beside a module of its classes."""
    shutil.copytree(kernel[0], ".", dirs_exist_ok=True)
    Path("my_module.py").write_text(CLASSES)
    yield
    sys.modules.pop("my_module", None)


def test_classes_of_cells_train_in_workers_and_resume_exactly_after_a_cell_is_run_again(kernel):
    for name in "stale", "agent", "env", "wrapper", "encoder":
        facts = read_json(kernel[0] / name)
        assert (facts["steps"], [each["exact"] for each in facts["resumes"]]) == (160, [True])
    for name in "registered", "sent":
        assert read_json(kernel[0] / name)["final"]["returns"] == [5, 5]


def test_a_cell_has_one_bar_which_stops_at_the_total(kernel):
    cell = kernel[1]["progress"]
    (bar,) = bars(cell)
    assert bar["text/html"].startswith('<progress value="100" max="100"')
    assert bar["text/plain"].startswith("100/100  return")
    assert "<b>shown" in printed(cell)
    assert not re.search(r"steps/s|\x1b|\r", printed(cell))
    for name, place in ("pieces", "64/128"), ("next piece", "96/128"):
        assert [bar["text/plain"].split()[0] for bar in bars(kernel[1][name])] == [place]


def test_a_wait_reaches_its_cell_as_text_while_an_env_is_silenced(kernel):
    cell = kernel[1]["waiting"]
    (bar,) = bars(cell)
    assert re.fullmatch(r"starting  \(0:00:\d\d\)\n", printed(cell))
    assert "&lt;b&gt;slow&lt;/b&gt; \\x1b[2J" in bar["text/html"]


@pytest.mark.parametrize(
    ("run", "name", "commands"),
    [
        ("agent", "Agent", ["evaluate", "export -o policy.pt2", "train --resume"]),
        ("encoder", "Encoder", ["evaluate", "export -o policy.pt2"]),
        ("env", "Walk", ["evaluate", "train --resume"]),
        ("wrapper", "Shifted", ["evaluate", "train --resume"]),
    ],
)
def test_another_process_names_what_it_lacks_and_its_advice_works(
    run, name, commands, runs, capsys, monkeypatch
):
    lacking = f"this process has no {name}. In Python, define or import {name} first"
    with pytest.raises(ConfigError, match=lacking):
        PPO.resume(run)
    if run in ("agent", "encoder"):
        with pytest.raises(ConfigError, match=lacking):
            load_policy(run)

    with monkeypatch.context() as patch:
        patch.syspath_prepend(".")
        patch.setattr(f"__main__.{name}", getattr(__import__("my_module"), name), raising=False)
        load_policy(run)
        PPO.resume(run).close()

    for command in commands:
        assert main([*command.split(), run]) == 2
        advice = re.search(
            rf"{lacking}.* add (\S+=\S*my_module:{name}\]?)", capsys.readouterr().err
        )
        assert main([*command.split(), run, advice[1]]) == 0


def test_an_env_function_is_asked_for_again(runs):
    load_policy("function")
    with pytest.raises(ConfigError, match=r"<Walk>.*PPO\.resume\(run, env=\.\.\.\)"):
        PPO.resume("function")
    assert main(["evaluate", "function", "env.id=my_module:make_walk"]) == 0


def test_an_export_takes_no_other_overrides(runs, capsys):
    assert main(["export", "env", "env.action_repeat=2", "-o", "policy.pt2"]) == 2
    assert "takes only agent=" in capsys.readouterr().err


@needs("matplotlib")
def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    execute(notebook, tmp_path)
    (run,) = Path("runs").iterdir()
    assert read_json(run)["status"] == "finished"
    assert read_json(run)["final"]["mean_return"] > 100  # a random policy gets 22
    assert "probe/value_upright" in events(run).Tags()["scalars"]
    assert all(Path(name).is_file() for name in ("policy.pt", "policy.pt2", "episode.gif"))
