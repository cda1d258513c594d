"""What an older checkpoint lacks is recovered or named."""

import collections
import shutil
from pathlib import Path

import pytest
import torch

from ppo import PPO, ActorCritic
from ppo.config.reading.yaml_files import dump_yaml
from tests.harness import ROOT, checkpoint, read_json, trained

pytestmark = pytest.mark.filterwarnings("ignore:The resume is inexact")


def resume_with(kind, saved, unchanged=(), unsaved=()):
    """Extend the stored run as `kind`, with these attributes as format 2 wrote them."""
    shutil.copytree(ROOT / "tests/saved_runs/format_2", "run")
    data = checkpoint("run")
    attributes = {"saved": saved, "unchanged": list(unchanged), "unsaved": list(unsaved)}
    data["training"]["attributes"] = attributes
    torch.save(data, Path("run/checkpoints/last.pt"))
    agent = kind.resume("run", ["ppo.total_steps=96"])
    agent.train()
    return agent, [
        reason for reason in read_json("run")["resumes"][0]["reasons"] if "self." in reason
    ]


def test_an_argument_is_recovered_from_its_attribute_and_what_follows_from_one_is_named():
    class Agent(PPO):
        def __init__(self, config, weight=0.0, width=1):
            super().__init__(config)
            self.weight, self.area, self.same = weight, width**2, 3

    saved = {"weight": 0.5, "area": 4, "same": 3}
    agent, reasons = resume_with(Agent, saved, unchanged=saved)
    assert agent.weight == 0.5
    assert reasons == ["a checkpoint of format 2 does not hold self.area"]


def test_counters_in_a_defaultdict_come_back_as_counters():
    class Agent(PPO):
        def on_train_start(self):
            self.counts = collections.defaultdict(collections.Counter)

    agent, reasons = resume_with(Agent, {"counts": {1: {7: 2}}})
    assert (agent.counts[1][7], agent.counts[1][8], reasons) == (2, 0, [])


def test_a_callable_object_is_named_and_an_unsaved_attribute_can_be_excused():
    class Normalizer:
        def __call__(self):
            return None

    class Agent(PPO, unsaved=["writer"]):
        def on_train_start(self):
            self.normalizer, self.shape = Normalizer(), lambda x: x

    _, reasons = resume_with(Agent, {}, unsaved=["self.writer (a Writer)", "self.lock (a lock)"])
    assert reasons == [
        "self.lock (a lock) cannot be saved, which matters if it holds state (if it holds none, "
        "list it in the class's unsaved=[...])",
        "a checkpoint of format 2 does not hold self.normalizer",
    ]


def test_state_that_the_code_keeps_in_modules_is_named():
    class Network(ActorCritic):
        def __init__(self, spec):
            super().__init__(spec)
            self.calls, self.width = 0, 3

    class Agent(PPO):
        network_class = Network

        def on_train_start(self):
            self.build()

        def build(self):
            self.network.width = 4

        def on_iteration_end(self, metrics):
            self.network.calls += self.network.width
            self.network.value_head.requires_grad_(self.iteration < 2)

    assert resume_with(Agent, {})[1] == [
        "a checkpoint of format 2 does not hold self.network.calls, which modules were frozen or "
        "in eval mode"
    ]


def test_a_nested_module_stays_out_of_an_old_runs_optimizer():
    class Agent(PPO):
        def on_train_start(self):
            self.heads = {"cost": [torch.nn.Linear(1, 1)]}
            self.first = self.heads["cost"][0].bias.item()

        def value_loss(self, batch, output):
            return self.heads["cost"][0](output.value[:, None]).mean()

    agent, reasons = resume_with(Agent, {})
    again = Agent.resume("run", ["ppo.total_steps=128"])
    again.train()
    assert (again.heads["cost"][0].bias.item(), reasons) == (agent.first, [])


def test_an_untouched_config_file_is_not_parsed_although_migration_adds_keys():
    run = trained().run_dir
    data = checkpoint(run)
    data["format_version"] = 5
    del data["config"]["ppo"]["defaults"], data["training"]["horizon"]
    data["config"]["env"]["kwargs"] = {"sutton_barto_reward": {(0, 1): True}}  # no YAML of ours
    data["config"]["run"]["dir"] = None
    torch.save(data, run / "checkpoints/last.pt")
    (run / "config.yaml").write_text(dump_yaml(data["config"]))
    agent = PPO.resume(run)
    agent.close()
    assert agent.config.env.kwargs == data["config"]["env"]["kwargs"]
