"""Finding the config keys that have a trait, so that no module keeps a list of keys."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeGuard, get_args, get_origin

from pydantic.fields import FieldInfo

from ppo.config.keys import Config
from ppo.config.markers import (
    FixedOnceBegun,
    FreeForm,
    Incidental,
    IsFile,
    MachineSpecific,
    NamesModule,
    NamesModuleWithDot,
    Needs,
    PresenceShapesPolicy,
    ShapesPolicy,
    Trait,
)
from ppo.config.section import Section

__all__ = [
    "FixedOnceBegun",
    "FreeForm",
    "Incidental",
    "IsFile",
    "Key",
    "MachineSpecific",
    "NamesModule",
    "NamesModuleWithDot",
    "Needs",
    "PresenceShapesPolicy",
    "ShapesPolicy",
    "all_keys",
    "is_free_form",
    "keys_with",
    "value_at",
]


class Key(NamedTuple):
    """A field of the config, or of one of its sections."""

    name: str  # dotted; * stands for each item of a list, as in env.wrappers.*.id
    owner: type[Section]
    field: FieldInfo
    markers: tuple[Any, ...]  # with those of the sections above it

    @property
    def is_section(self) -> bool:
        return _is_section(self.field.annotation)

    def has(self, trait: type[Trait] | Needs) -> bool:
        if isinstance(trait, Needs):
            return trait in self.markers
        return any(isinstance(mark, type) and issubclass(mark, trait) for mark in self.markers)


@cache
def all_keys(model: type[Section] = Config) -> tuple[Key, ...]:
    """Every section and key of `model`, in the order of their fields."""
    return tuple(_walk(model, "", ()))


def keys_with(trait: type[Trait] | Needs, model: type[Section] = Config) -> list[str]:
    """The dotted keys that have `trait`. For a section that has it, these are the keys below."""
    return [key.name for key in all_keys(model) if key.has(trait) and not key.is_section]


def value_at(config: Section, key: str) -> Any:
    """The value of a dotted key. For a key with a *, it is the list of the items' values."""
    name, _, rest = key.partition(".")
    value = getattr(config, name)
    if rest.startswith("*."):
        return [value_at(item, rest.removeprefix("*.")) for item in value]
    return value_at(value, rest) if rest else value


def is_free_form(key: str, model: type[Section] = Config) -> bool:
    """Whether a dotted key, which may hold list indices, is a `FreeForm` key or lies below one."""
    pattern = "".join("*." if name.isdecimal() else f"{name}." for name in key.split("."))
    return pattern.startswith(_free_form_prefixes(model))


@cache
def _free_form_prefixes(model: type[Section]) -> tuple[str, ...]:
    return tuple(f"{key}." for key in keys_with(FreeForm, model))


def _walk(section: type[Section], prefix: str, inherited: tuple[Any, ...]) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        key = Key(prefix + name, section, field, (*inherited, *field.metadata))
        yield key
        if _is_section(field.annotation):
            yield from _walk(field.annotation, f"{key.name}.", key.markers)
        elif get_origin(field.annotation) is list:
            (item,) = get_args(field.annotation)
            if _is_section(item):  # a list's own traits are about the list as a whole
                yield from _walk(item, f"{key.name}.*.", ())


def _is_section(annotation: Any) -> TypeGuard[type[Section]]:
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return is_class and issubclass(annotation, Section)
