"""Games whose policies' encoders are no longer where they were in training."""

import re
import sys
from pathlib import Path

import pytest
import torch
import yaml

from ppo import PPO, ConfigError, load_config
from ppo.__main__ import main
from ppo.policy.loading import load_with_overrides
from tests.harness import checkpoint, same_weights, tiny_config, trained, weights

HERE = "tests.seats.test_moved_code"
KEY = "network.encoders.observation.id"
TWO = "env.id=tests.toy_games:Doors env.agents.groups={left: [guest_0], right: [guest_1]}"


class Plain(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.LazyLinear(4)

    def forward(self, inputs):
        return self.layer(inputs.flatten(1).float())


class Bent(Plain):
    """Has the weights of Plain, so that only its class tells them apart."""

    def forward(self, inputs):
        return super().forward(inputs).sin()


class Renamed(Plain):
    pass


def trained_in_cells(left, right):
    """Train two policies with encoders of `__main__`, which is without them afterwards."""
    keys = [TWO]
    with pytest.MonkeyPatch.context() as patch:
        for policy, cls in ("left", left), ("right", right):
            if cls is not None:
                patch.setattr(sys.modules["__main__"], cls.__name__, cls, raising=False)
                keys.append(f"env.agents.settings.{policy}.{KEY}=__main__:{cls.__name__}")
        return trained(*keys)


def encoder_classes(policy):
    return [type(module) for module in policy.network.modules() if isinstance(module, Plain)][:1]


@pytest.mark.parametrize(
    ("before", "given", "after"),
    [
        ((Plain, Plain), [Plain], [[Plain], [Plain]]),
        ((Plain, Plain), [Renamed], [[Renamed], [Renamed]]),
        ((Plain, Bent), [Bent, Plain], [[Plain], [Bent]]),
        ((None, Bent), [Bent], [[], [Bent]]),
    ],
)
def test_an_override_reaches_the_policies_with_that_encoder(before, given, after):
    agent = trained_in_cells(*before)
    overrides = [f"{KEY}={HERE}:{cls.__name__}" for cls in given]
    policy, _ = load_with_overrides(checkpoint(agent.run_dir), overrides)
    assert list(map(encoder_classes, policy.all_policies)) == after
    for loaded, own in zip(policy.all_policies, agent.policy.all_policies, strict=True):
        assert same_weights(weights(loaded), weights(own))


@pytest.mark.parametrize(("second", "given"), [("__main__:Bent", "Renamed"), ("a:Plain", "Plain")])
def test_an_override_that_fits_two_classes_is_refused(second, given):
    saved = checkpoint(trained_in_cells(Plain, Bent).run_dir)
    saved["other_players"][0]["config"]["network"]["encoders"]["observation"]["id"] = second
    with pytest.raises(ConfigError, match="could stand for") as caught:
        load_with_overrides(saved, [f"{KEY}={HERE}:{given}"])
    assert second in str(caught.value)
    assert "__main__:Plain" in str(caught.value)
    assert f"env.agents.settings.POLICY.{KEY}={HERE}:{given}" in str(caught.value)


def test_an_override_can_name_its_policy():
    saved = checkpoint(trained_in_cells(Plain, Plain).run_dir)
    given = {"right": "Bent", "left": "Renamed"}
    overrides = [f"env.agents.settings.{name}.{KEY}={HERE}:{cls}" for name, cls in given.items()]
    policy, _ = load_with_overrides(saved, overrides)
    assert list(map(encoder_classes, policy.all_policies)) == [[Renamed], [Bent]]


def test_an_override_that_would_reach_no_policy_is_refused():
    saved = checkpoint(trained_in_cells(None, Plain).run_dir)
    located, right = f"{KEY}={HERE}:Plain", "env.agents.settings.right"
    for override, message in [
        (f"env.agents.settings.rite.{located}", "no policy 'rite'. Its policies: left, right"),
        (f"network.encoders.view.id={HERE}:Plain", "for 'view'. It has one for: observation"),
        (f"{right}.env.markov_length=2", f"{right}.env.markov_length: cannot change"),
        (f"{right}={{network.policy: [3]}}", f"{right}.network.policy: cannot change"),
        (f"{right}.network.encoders.observation.kwargs.size=3", "encoders: cannot change"),
        (f"{right}.ppo=3", f"{right}.ppo: cannot change"),
    ]:
        with pytest.raises(ConfigError, match=message):
            load_with_overrides(saved, [located, override])
    _, config = load_with_overrides(saved, [located, f"{right}.env.action_mask=none"])
    assert config.env.agents.settings["right"]["env"]["action_mask"] == "none"


def test_a_later_policys_encoder_is_found_in_the_working_folder(monkeypatch):
    saved = checkpoint(trained_in_cells(None, Bent).run_dir)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder not in ("", ".")])
    Path("beside_the_run.py").write_text(f"from {HERE} import Bent")
    policy, _ = load_with_overrides(saved, [f"{KEY}=beside_the_run:Bent"])
    assert encoder_classes(policy.all_policies[1]) == [Bent]


def test_one_policys_encoder_is_found_beside_the_config_file():
    (folder := Path("project")).mkdir()
    (folder / "beside_the_config.py").write_text(f"from {HERE} import Bent")
    keys = tiny_config(TWO, f"env.agents.settings.right.{KEY}=beside_the_config:Bent")
    (folder / "game.yaml").write_text(yaml.safe_dump(keys.model_dump(exclude_unset=True)))
    agent = PPO(load_config(folder / "game.yaml"))
    agent.close()
    assert encoder_classes(agent.policy.all_policies[1]) == [Bent]


def test_the_advice_for_each_lacking_encoder_leads_to_an_evaluation(capsys):
    command = ["evaluate", str(trained_in_cells(Plain, Bent).run_dir)]
    for name in "Plain", "Bent":
        assert main(command) == 2
        advice = re.search(rf"add (\S+=my_module:{name})", capsys.readouterr().err)
        command.append(advice[1].replace("my_module", HERE))
    assert main(command) == 0
