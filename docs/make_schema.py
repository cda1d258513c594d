"""Writes configs/schema.json and the key tables of config.md from the fields: make schema"""

import ast
import inspect
import itertools
import json
import re
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema

from ppo.config.keys import Config, WrapperConfig
from ppo.config.markers import DefaultIs
from ppo.config.schedule_keys import ScheduleConfig
from ppo.config.section import Section
from ppo.config.traits import Key, all_keys
from ppo.config.value_types import ConvLayer, parse_layer

ROOT = Path(__file__).resolve().parent.parent
SCHEMA, PAGE = ROOT / "configs/schema.json", ROOT / "docs/config.md"
TABLE = re.compile(r"(<!-- keys: ([\w ]+);.*? -->\n).*?(<!-- end of keys -->)", re.S)
EXTENDS = "A config to start from"  # no field, since loading uses it up
# An editor's YAML reads 2^10 and 1_000 as text.
NUMBER_TEXT = {
    "type": "string",
    "pattern": r"^[-+]?[0-9._]+([eE][-+]?[0-9]+)?(\s*\^\s*[-+]?[0-9.]+)?$",
}
BOOL_TEXT = {"type": "string", "pattern": "^([Yy]es|[Nn]o|[Oo]n|[Oo]ff)$"}
TEXT_FORMS = {"integer": NUMBER_TEXT, "number": NUMBER_TEXT, "boolean": BOOL_TEXT}
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def documented_keys() -> list[Key]:
    """The keys that get a row. An item's `id` and `kwargs` are described in their holder's row."""
    keys = [key for key in all_keys() if not key.is_section]
    return [key for key in keys if not issubclass(key.owner, WrapperConfig)]


@cache
def attribute_docstrings(section: type[Section]) -> dict[str, str]:
    """Read the docstring below each field of a class.

    Pydantic's `use_attribute_docstrings` would parse the source in every process that imports ppo.
    """
    body = ast.parse(inspect.getsource(section)).body[0].body
    return {
        field.target.id: " ".join(below.value.value.split())
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def meaning(key: Key) -> str:
    docstring = attribute_docstrings(key.owner).get(key.name.rpartition(".")[2])
    if docstring is None:
        raise ValueError(f"{key.name} needs a docstring below its field")
    return docstring.removesuffix(".")


def default_in_words(key: Key) -> str | None:
    return next((mark.text for mark in key.field.metadata if isinstance(mark, DefaultIs)), None)


def default_text(key: Key) -> str:
    if words := default_in_words(key):
        return words
    value = key.field.get_default(call_default_factory=True)
    if isinstance(value, str):
        return value
    if type(value) in (int, float):
        return f"{value:,}".removesuffix(".0")
    return json.dumps(value)


def takes_schedule(annotation: Any) -> bool:
    return annotation is ScheduleConfig or any(map(takes_schedule, get_args(annotation)))


def build_page(page: str) -> str:
    """Return `page` with each section's table written between its two comments."""
    rows = {"top level": [f"| `extends` | | {EXTENDS} |"]}
    for key in documented_keys():
        section = key.name.partition(".")[0] if "." in key.name else "top level"
        star = " *" if takes_schedule(key.field.annotation) else ""
        name = key.name.replace("*", "<name>")
        row = f"| `{name}`{star} | {default_text(key)} | {meaning(key)} |"
        rows.setdefault(section, []).append(row)

    def table(match: re.Match[str]) -> str:
        lines = ["", "| Key | Default | Meaning |", "|---|---|---|", *rows.pop(match[2]), "", ""]
        return match[1] + "\n".join(lines) + match[3]

    page = TABLE.sub(table, page)
    if rows:
        raise ValueError(f"{PAGE.name} has no place for the keys of {', '.join(rows)}")
    return page


class Generator(GenerateJsonSchema):
    def function_plain_schema(self, schema: Any) -> dict[str, Any]:
        """Describe the two types that are parsed by hand: a layer, and a schedule."""
        if schema["function"]["function"] is parse_layer:
            conv = ConvLayer.model_json_schema()
            conv["properties"]["padding"]["anyOf"].append({"enum": ["auto", "valid"]})
            return {"anyOf": [{"type": "integer", "minimum": 1}, conv]}
        mapping = ScheduleConfig.model_json_schema()
        return {"anyOf": [{"type": "number"}, {"const": "trainable"}, mapping]}


def as_written(node: Any, definitions: dict[str, Any]) -> Any:
    """Spell out a schema's references, and add the other spellings that our reader takes."""
    if isinstance(node, list):
        return [as_written(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        inner = as_written(definitions[name], definitions)
        may_be_a_name = name in ("WrapperConfig", "EncoderConfig")
        return {"anyOf": [{"type": "string"}, inner]} if may_be_a_name else inner
    result = {}
    for key, value in node.items():
        if key == "properties":
            result[key] = {name: as_written(field, definitions) for name, field in value.items()}
        elif key == "additionalProperties" and value is True:
            continue  # it says nothing, and only some versions of pydantic write it
        # No key is required, since `extends` may supply any.
        elif key not in ("title", "description", "required", "$defs", "default"):
            result[BOUNDS.get(key, key)] = as_written(value, definitions)
    if text_form := TEXT_FORMS.get(result.get("type")):
        result = {"anyOf": [result, text_form]}
    if "default" in node:
        result["default"] = node["default"]
    return result


def build_schema() -> dict[str, Any]:
    raw = Config.model_json_schema(schema_generator=Generator)
    schema = as_written(raw, raw["$defs"])
    schema["properties"]["extends"] = {"type": "string", "description": EXTENDS}
    for key in documented_keys():
        node = schema
        for name in key.name.split("."):
            node = node["additionalProperties"] if name == "*" else node["properties"][name]
        text = f"{meaning(key)}. Default: {default_text(key)}"
        node["description"] = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", text)  # without links
        if default_in_words(key):
            node.pop("default", None)  # an editor would offer the field's value as the default
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "ppo config"} | schema


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(build_schema(), indent=1) + "\n", encoding="utf-8")
    PAGE.write_text(build_page(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
