"""Finding the config keys that have a trait, so that no module keeps a list of keys."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeGuard, get_args, get_origin

from pydantic.fields import FieldInfo

from ppo.config.keys import Config, EncoderConfig
from ppo.config.markers import (
    DottedUserNames,
    FixedOnceBegun,
    FreeForm,
    Incidental,
    IsFile,
    IsFileOrDataset,
    MachineSpecific,
    NamesModule,
    NamesModuleWithDot,
    Needs,
    PresenceShapesPolicy,
    ShapesPolicy,
    Trait,
    UserNames,
)
from ppo.config.schedule_keys import ScheduleConfig
from ppo.config.section import Section

_ENTRY_KEYS = {*EncoderConfig.model_fields, *ScheduleConfig.model_fields}

__all__ = [
    "FixedOnceBegun",
    "FreeForm",
    "Incidental",
    "IsFile",
    "IsFileOrDataset",
    "Key",
    "MachineSpecific",
    "NamesModule",
    "NamesModuleWithDot",
    "Needs",
    "PresenceShapesPolicy",
    "ShapesPolicy",
    "UserNames",
    "all_keys",
    "holds_user_names",
    "is_free_form",
    "keys_with",
    "split_key",
    "value_at",
]


class Key(NamedTuple):
    """A field of the config, or of one of its sections."""

    name: str  # dotted; * stands for each item of a list or mapping, as in env.wrappers.*.id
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
        items = value.values() if isinstance(value, dict) else value or []
        return [value_at(item, rest.removeprefix("*.")) for item in items]
    return value_at(value, rest) if rest else value


def is_free_form(key: str, model: type[Section] = Config) -> bool:
    """Whether a dotted key, which may hold list indices, is a `FreeForm` key or lies below one."""
    return _free_form_pattern(model).match(f"{key}.") is not None


@cache
def _free_form_pattern(model: type[Section]) -> re.Pattern[str]:
    prefixes = [re.escape(f"{key}.").replace(r"\*", ".+") for key in keys_with(FreeForm, model)]
    return re.compile("|".join(prefixes) or "(?!)", re.S)


def holds_user_names(key: str, model: type[Section] = Config) -> bool:
    """Whether the keys just below a dotted key are names of the user's, as in `ppo.critics`."""
    return key in _key_set(UserNames, model)


def split_key(parent: str, written: str, model: type[Section] = Config) -> list[str]:
    """Split a dotted name that is written below `parent`. A name of the user's keeps its dots."""
    if holds_user_names(parent, model):
        return [written]
    names: list[str] = []
    holder = None  # the key above the last of `names`
    for part in written.split("."):
        if holder in _key_set(DottedUserNames, model) and part.lower() not in _ENTRY_KEYS:
            names[-1] += f".{part}"
        else:
            holder = ".".join(filter(None, [parent, *names])).lower()
            names.append(part)
    return names


@cache
def _key_set(trait: type[Trait], model: type[Section]) -> frozenset[str]:
    return frozenset(keys_with(trait, model))


def _walk(section: type[Section], prefix: str, inherited: tuple[Any, ...]) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        key = Key(prefix + name, section, field, (*inherited, *field.metadata))
        yield key
        if _is_section(field.annotation):
            yield from _walk(field.annotation, f"{key.name}.", key.markers)
        elif (item := _item_section(field.annotation)) is not None:
            yield from _walk(item, f"{key.name}.*.", ())  # its own traits are about it as a whole


def _item_section(annotation: Any) -> type[Section] | None:
    """Return the section that a list or a mapping holds, also if that may be null."""
    for kind in annotation, *get_args(annotation):
        if get_origin(kind) in (list, dict) and _is_section(item := get_args(kind)[-1]):
            return item
    return None


def _is_section(annotation: Any) -> TypeGuard[type[Section]]:
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return is_class and issubclass(annotation, Section)
