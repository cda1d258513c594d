"""Writes configs/schema.json from the config's models and the tables of config.md: make schema"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ppo.config.keys import Config, ConvLayer
from ppo.config.schedule_keys import ScheduleConfig

ROOT = Path(__file__).resolve().parent.parent
# An editor's YAML reads 2^10 and 1_000 as text.
NUMBER_TEXT = {
    "type": "string",
    "pattern": r"^[-+]?[0-9._]+([eE][-+]?[0-9]+)?(\s*\^\s*[-+]?[0-9.]+)?$",
}
BOOL_TEXT = {"type": "string", "pattern": "^([Yy]es|[Nn]o|[Oo]n|[Oo]ff)$"}
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class Generator(GenerateJsonSchema):
    def function_plain_schema(self, schema: Any) -> dict[str, Any]:
        """The two types that are parsed by hand: a layer, and a schedule."""
        if schema["function"]["function"].__name__ == "_parse_layer":
            return {"anyOf": [{"type": "integer", "minimum": 1}, ConvLayer.model_json_schema()]}
        return {"anyOf": [{"type": "number"}, ScheduleConfig.model_json_schema()]}


def as_written(node: Any, definitions: dict[str, Any]) -> Any:
    """With references spelled out, and with the other spellings that the reader takes."""
    if isinstance(node, list):
        return [as_written(each, definitions) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        inner = as_written(definitions[name], definitions)
        return {"anyOf": [{"type": "string"}, inner]} if name == "WrapperConfig" else inner
    result = {}
    for key, value in node.items():
        if key == "properties":
            result[key] = {name: as_written(each, definitions) for name, each in value.items()}
        elif key not in ("title", "description", "required", "$defs"):  # `extends` may supply any
            result[BOUNDS.get(key, key)] = (
                value if key == "default" else as_written(value, definitions)
            )
    text = {"integer": NUMBER_TEXT, "number": NUMBER_TEXT, "boolean": BOOL_TEXT}.get(
        result.get("type")
    )
    default = {"default": result.pop("default")} if "default" in result else {}
    return ({"anyOf": [result, text]} if text else result) | default


def build() -> str:
    raw = Config.model_json_schema(schema_generator=Generator)
    schema = as_written(raw, raw["$defs"])
    schema["properties"]["extends"] = {"type": "string"}
    page = (ROOT / "docs/config.md").read_text(encoding="utf-8")
    for key, default, meaning in re.findall(r"^\| `([\w.]+)`[ *]*\|(.*?)\| (.*) \|$", page, re.M):
        node = schema
        for name in key.split("."):
            node = node["properties"][name]
        text = f"{meaning}. Default: {default.strip()}" if default.strip() else meaning
        node["description"] = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", text)
        if "defaults.md" in default or key in ("ppo.epochs", "eval.every"):
            del node["default"]  # it depends on other keys
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "ppo config"}
    return json.dumps(head | schema, indent=1) + "\n"


if __name__ == "__main__":
    (ROOT / "configs/schema.json").write_text(build())
