import json
import re
import runpy
from typing import Literal, get_args, get_origin

import jsonschema
import pytest
from ruamel.yaml import YAML

from ppo import load_config
from ppo.__main__ import main
from ppo.config.loading import config_text, shipped_configs
from ppo.config.traits import all_keys
from tests.harness import ROOT

MAKER = runpy.run_path(ROOT / "docs/make_schema.py")
TEXT = (ROOT / "configs/schema.json").read_text()
VALIDATOR = jsonschema.Draft7Validator(json.loads(TEXT))


def as_an_editor_reads(text):
    return YAML(typ="safe", pure=True).load(text)


def test_the_published_schema_is_current_and_printed(capsys):
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert MAKER["build_schema"]() == VALIDATOR.schema, "run `make schema`"
    assert (main(["schema"]), capsys.readouterr().out) == (0, TEXT)


def test_the_pages_tables_are_current():
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    without_tables = re.sub(r"^\|.*\n", "", page, flags=re.M)
    assert MAKER["build_page"](without_tables) == page, "run `make schema`"
    assert "| `env.max_replay_steps` | 50,000 | The longest episode" in page
    assert "| `ppo.clip` * | 0.2 |" in page


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


def test_a_keys_row_names_all_its_choices():
    found = [(key, choice) for key in all_keys() for choice in choices(key.field.annotation)]
    assert len(found) > 30
    for key, choice in found:
        assert f"`{choice}`" in MAKER["meaning"](key) or choice == key.field.default, key.name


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
