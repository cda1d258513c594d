import json
import runpy

import jsonschema
import pytest
from ruamel.yaml import YAML

from ppo import load_config
from ppo.__main__ import main
from ppo.config.loading import config_text, shipped_configs
from tests.harness import ROOT

TEXT = (ROOT / "configs/schema.json").read_text()
VALIDATOR = jsonschema.Draft7Validator(json.loads(TEXT))


def as_an_editor_reads(text):
    return YAML(typ="safe", pure=True).load(text)


def test_the_published_schema_is_current_and_printed(capsys):
    VALIDATOR.check_schema(VALIDATOR.schema)
    ours = json.loads(runpy.run_path(ROOT / "docs/make_schema.py")["build"]())
    for section, published in VALIDATOR.schema["properties"].items():  # run `make schema`
        own = ours["properties"].pop(section).get("properties", {})
        summary = {key: each.get("description") for key, each in own.items()}
        assert summary == {
            k: each.get("description") for k, each in published.get("properties", {}).items()
        }
    assert ours["properties"] == {}
    assert (main(["schema"]), capsys.readouterr().out) == (0, TEXT)


def test_it_takes_every_shipped_config_as_written_and_as_saved():
    for path in [*shipped_configs().values(), *(ROOT / "examples").rglob("*.yaml")]:
        VALIDATOR.validate(as_an_editor_reads(path.read_text()))
        VALIDATOR.validate(as_an_editor_reads(config_text(load_config(path))))


@pytest.mark.parametrize(
    "text",
    [
        "ppo: {gama: 1}",
        "ppo: {gamma: 2}",
        "ppo: {epochs: 0}",
        "ppo: {epochs: many}",
        "ppo: {clip: {decay_type: lineer}}",
        "network: {policy: [{kernel: 3}]}",
        "network: {memory: rnn}",
        "env: {wrappers: [3]}",
    ],
)
def test_it_refuses_mistakes(text):
    assert not VALIDATOR.is_valid(as_an_editor_reads(text))
