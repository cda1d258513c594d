"""A program written against a release keeps working: nothing in surface.json may go."""

import copy
import json
from contextlib import chdir
from typing import Literal

import pytest
from pydantic.fields import FieldInfo

import ppo
from tests.released import surface
from tests.released.surface import accepts_every_call, add_to_snapshot, broken_promises

RELEASED = json.loads(surface.SNAPSHOT.read_text())


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("examples")):
        return surface.examples()


def test_everything_released_is_still_there(objects):
    today = surface.read_surface(objects)
    assert today.keys() >= RELEASED.keys()
    assert broken_promises(RELEASED, today) == []


def test_a_name_that_is_no_longer_exported_is_noticed(monkeypatch):
    monkeypatch.setattr(ppo, "__all__", [name for name in ppo.__all__ if name != "nan_error"])
    assert broken_promises(RELEASED, surface.read_names()) == ["names: nan_error has gone"]


def test_a_removed_or_changed_member_is_noticed(objects, monkeypatch):
    monkeypatch.delattr(ppo.PPO, "stop")
    monkeypatch.setattr(ppo.PPO, "on_iteration_end", lambda self, metrics, logs: None)
    monkeypatch.delattr(objects["Output"], "ratio")
    monkeypatch.setattr(ppo.EnvError, "env", property(lambda self: 0), raising=False)
    assert broken_promises(RELEASED, surface.read_members(objects)) == [
        "members: PPO: stop has gone",
        "members: PPO: on_iteration_end was (metrics), and is now (metrics, logs)",
        "members: Output: ratio has gone",
        "members: EnvError: env was attribute, and is now read-only",
    ]


def test_a_removed_config_key_or_choice_is_noticed(monkeypatch):
    fields = type(ppo.load_config().network).model_fields
    monkeypatch.delitem(fields, "shared")
    monkeypatch.setitem(fields, "tokens", FieldInfo.from_annotation(Literal["words", "bytes"]))
    assert broken_promises(RELEASED, surface.read_keys()) == [
        "config keys: network.shared has gone",
        "config keys: network.tokens: characters has gone",
    ]


def test_a_removed_changed_or_newly_required_flag_is_noticed():
    today = surface.read_commands()
    flags = today["commands"]["ppo evaluate"]
    del flags["--json"]
    flags["--checkpoint"].update(choices=["best"], default="best")
    flags["--level"] = {"values": 1, "required": True}
    flags["--colour"] = {"values": 0}
    del today["commands"]["ppo export"]["-o"]["required"]
    assert broken_promises(RELEASED, today) == [
        "commands: ppo evaluate: --checkpoint: choices: last has gone",
        "commands: ppo evaluate: --checkpoint: default was last, and is now best",
        "commands: ppo evaluate: --json has gone",
        "commands: ppo evaluate: --level is now required",
    ]


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3, **rest)", True),
        ("(a)", "(a=None)", True),
        ("(a, /)", "(b)", True),
        ("(*, a=1, b=2)", "(b=2, *, a=1)", True),
        ("(a, **rest)", "(a, b=1, **others)", True),
        ("(a, b=1)", "(a)", False),
        ("(a, b)", "(b, a)", False),
        ("(a)", "(b)", False),
        ("(a=1)", "(a=2)", False),
        ("(a=1)", "(a)", False),
        ("(a, b=1)", "(a, c=0, b=1)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, b)", False),
        ("(a)", "(a, *, b)", False),
        ("(*, a=1)", "(*, b=1)", False),
        ("(a, *rest)", "(a, b=1, *rest)", False),
        ("(a, **rest)", "(a)", False),
    ],
)
def test_a_signature_may_only_grow(old, new, compatible):
    assert accepts_every_call(old, new) is compatible


def test_the_snapshot_takes_additions_and_refuses_a_removal(objects, tmp_path):
    path, today = tmp_path / "surface.json", copy.deepcopy(RELEASED) | surface.read_members(objects)
    path.write_text(json.dumps(RELEASED))
    today["extras"].append("chess")
    add_to_snapshot(today, path)
    today["extras"].remove("chess")
    with pytest.raises(SystemExit, match="extras: chess has gone"):
        add_to_snapshot(today, path)
    assert "chess" in json.loads(path.read_text())["extras"]
