"""Reading YAML as plain data with the line of every key, and writing it.

ruamel.yaml parses, but its constructors are not used. They make dates and sets of some values,
refuse a second `<<`, and put no limit on what aliases expand to.
"""

import io
import warnings
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from ppo.config.keys import Config
from ppo.config.reading.text_files import read_text
from ppo.config.scalars import parse_number
from ppo.config.section import Section
from ppo.config.traits import holds_user_names, is_free_form, split_key
from ppo.errors import ConfigError

MAX_BYTES = 2**21
MAX_VALUES = 100_000  # these two also count after aliases are expanded
MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"


def read_yaml(path: Path, model: type[Section] = Config) -> tuple[Any, dict[str, str]]:
    """Read the data in a file that holds a `model`, and "file:line" for each dotted key."""
    text = read_text(path, most_bytes=MAX_BYTES)
    reader = _Reader(str(path), model, numbered=True)
    return reader.read(text, ""), reader.places


def read_override(key: str, text: str) -> tuple[Any, dict[str, str]]:
    """Read the value of a `key=value` argument, and return what `read_yaml` does."""
    reader = _Reader("command line", Config, numbered=False)
    return reader.read(text, key), {**reader.places, key: reader.source}


def join_key(parent: str, name: Any) -> str:
    return f"{parent}.{name}" if parent else str(name)


def canonical_name(parent: str, name: Any, model: type[Section] = Config) -> Any:
    """Put a key's name in lower case, except for the parts that are the user's own."""
    if not isinstance(name, str) or name.count(".") > MAX_DEPTH:  # which is refused later
        return name
    names = split_key(parent, name, model)
    for index, part in enumerate(names):
        if is_free_form(parent, model):
            break
        if not holds_user_names(parent, model):
            names[index] = part.lower()
        parent = join_key(parent, names[index])
    return ".".join(names)


class _Reader:
    """Converts one document's nodes to data, and notes where each key stands."""

    def __init__(self, source: str, model: type[Section], numbered: bool) -> None:
        self.model = model
        self.source = source
        self.numbered = numbered
        self.places: dict[str, str] = {}
        self._yaml = YAML(typ="safe", pure=True)
        self._values = self._characters = self._depth = 0

    def read(self, text: str, key: str) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", YAMLWarning)
                self._check_size(text, key)
                root = self._yaml.compose(text)
                return None if root is None else self._convert(root, key)
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text, key) from None
        except YAMLError as error:
            cause = str(error).splitlines()[0]
            raise ConfigError(f"not valid YAML: {cause}", key, self.source) from None
        except (ValueError, AssertionError, OverflowError) as error:  # a bad escape or directive
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(f"not valid YAML: {error}", key, self.source) from None

    def _check_size(self, text: str, key: str) -> None:
        """Refuse a document that is too deep or too long, before it is composed in memory."""
        depth = 0
        for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
            if isinstance(event, CollectionStartEvent):
                depth += 1
            elif isinstance(event, CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                message = f"nested more than {MAX_DEPTH} levels deep"
                raise ConfigError(message, key, self._place(event.start_mark))
            if count > 2 * MAX_VALUES:
                raise ConfigError(f"holds more than {MAX_VALUES:,} values", place=self.source)

    def _place(self, mark: Any) -> str:
        return f"{self.source}:{mark.line + 1}" if self.numbered else self.source

    def _syntax_error(self, error: MarkedYAMLError, text: str, key: str) -> ConfigError:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, [error.context, error.problem]))
        if error.context_mark and error.context_mark.line != mark.line:
            cause += f" (it starts on line {error.context_mark.line + 1})"
        if "\t" in "".join(text.splitlines()[mark.line : mark.line + 1]):
            cause = "a tab, where YAML allows only spaces"
        elif "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            cause += f". Line {line} has a no-break space, which YAML does not take for a space"
        return ConfigError(f"not valid YAML: {cause}", key, self._place(mark))

    def _convert(self, node: Node, key: str) -> Any:
        self._values += 1
        if isinstance(node, ScalarNode):
            self._characters += len(node.value)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES:,} characters"
            raise ConfigError(f"holds more than {limits}", place=self._place(node.start_mark))
        if self._depth > MAX_DEPTH:
            message = f"nested more than {MAX_DEPTH} levels deep, or an alias contains itself"
            raise ConfigError(message, place=self._place(node.start_mark))
        self._depth += 1
        value = self._convert_node(node, key)
        self._depth -= 1
        return value

    def _convert_node(self, node: Node, key: str) -> Any:
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            place = self._place(node.start_mark)
            raise ConfigError(f"the YAML tag {node.tag} is not supported", key, place)
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, key)
        if isinstance(node, SequenceNode):
            items = []
            for index, item in enumerate(node.value):
                self.places[join_key(key, index)] = self._place(item.start_mark)
                items.append(self._convert(item, join_key(key, index)))
            return items
        assert isinstance(node, ScalarNode)
        if node.style is None and (number := parse_number(node.value)) is not None:
            return number
        if node.tag in (f"{_TAG}null", f"{_TAG}bool", f"{_TAG}int", f"{_TAG}float"):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, LookupError):
                pass  # only looked like one: the schema reports it as text
        return node.value

    def _convert_mapping(self, node: MappingNode, key: str) -> dict[Any, Any]:
        inherited: dict[Any, Any] = {}
        for merged in _merged_nodes(node):
            value = self._convert(merged, key)
            if not isinstance(value, dict):
                raise ConfigError("<< takes a mapping", key, self._place(merged.start_mark))
            inherited = value | inherited
        written: dict[Any, Any] = {}
        for name_node, value_node in node.value:
            place = self._place(name_node.start_mark)
            if name_node.tag == f"{_TAG}merge":
                continue
            if not isinstance(name_node, ScalarNode):
                raise ConfigError("a key must be a plain name", key, place)
            name = canonical_name(key, self._convert(name_node, key), self.model)
            child = join_key(key, name)
            if node.flow_style and name_node.value[:1].isdigit() and value_node.value == "":
                message = (
                    f"the comma before {name_node.value} starts a new key. Write a decimal point"
                )
                raise ConfigError(message, key, place)
            if name in written:
                raise ConfigError(f"written twice; first at {self.places[child]}", child, place)
            self.places[child] = place
            if isinstance(name, str):  # an error may be about a section that a dotted name implies
                for section in accumulate(name.split(".", MAX_DEPTH), join_key):
                    self.places.setdefault(join_key(key, section), place)
            written[name] = self._convert(value_node, child)
        return inherited | written


def _merged_nodes(node: MappingNode) -> Iterator[Node]:
    for name, value in node.value:
        if name.tag == f"{_TAG}merge":
            yield from value.value if isinstance(value, SequenceNode) else [value]


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        # Unquoted, text such as 2^10 would be read back as a number.
        style = None if parse_number(text) is None else "'"
        return self.represent_scalar(f"{_TAG}str", text, style=style)

    def represent_items(self, items: list[Any]) -> SequenceNode:
        flat = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence(f"{_TAG}seq", items, flow_style=flat)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(list, _Representer.represent_items)


def dump_yaml(data: Any) -> str:
    """Write data as YAML, in its own order and without aliases."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()
