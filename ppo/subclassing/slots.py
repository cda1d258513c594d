"""The places where an agent keeps state that no `state_dict` holds."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ppo.arrays import ArrayDict
from ppo.records.serialization import SCALARS, NotRebuildable, Restorer
from ppo.subclassing.discovery import MODULE_INTERNALS, Learnable, nested_parts
from ppo.subclassing.namespace import Namespace
from ppo.subclassing.reflection import is_stock, package_of, set_field

# The dicts in which a module keeps its parameters, buffers and children, which state_dict covers.
_REGISTRIES = {
    name
    for module in (nn.BatchNorm1d(1), nn.Sequential(nn.Identity()))
    for name, value in vars(module).items()
    if isinstance(value, dict) and value
}


@dataclass
class Slots:
    """An agent's attributes, those of its modules, and its weights' flags, at one moment.

    A name is an attribute of the agent, or `owner.attribute`, such as `bonus.norm.training`.
    """

    values: dict[str, Any] = field(default_factory=dict)
    owners: dict[str, Any] = field(default_factory=dict)  # by name; "" is the agent
    known: dict[str, Any] = field(default_factory=dict)  # objects that are saved elsewhere
    # Settings, such as a layer's width. They are saved only if they have changed.
    settings: set[str] = field(default_factory=set)

    def restore(self, saved: dict[str, Any], restorer: Restorer) -> list[str]:
        """Put saved values in their slots, and return the names of those that cannot be built."""
        failed = []
        for name, value in saved.items():
            try:
                self._assign(name, restorer.restore(value, self.values.get(name)))
            except NotRebuildable:
                failed.append(name)
        return failed

    def _assign(self, name: str, value: Any) -> None:
        prefix, _, attribute = name.rpartition(".")
        owner = self.owners[prefix]
        if isinstance(owner, Tensor) and isinstance(value, Tensor):  # a gradient
            value = value.to(owner.device)
        is_buffer = isinstance(owner, nn.Module) and attribute in dict(owner.named_buffers())
        if isinstance(owner, Tensor) or is_buffer:
            setattr(owner, attribute, value)
        else:
            set_field(owner, attribute, value)

    def delete(self, name: str) -> None:
        """Remove an attribute, or empty one of a module's tables of hooks."""
        prefix, _, attribute = name.rpartition(".")
        if name not in self.values:
            return
        if prefix and attribute in MODULE_INTERNALS:
            self.values[name].clear()
        else:
            delattr(self.owners[prefix], attribute)

    def has_owner(self, name: str) -> bool:
        return name.rpartition(".")[0] in self.owners


def read_slots(namespace: Namespace, network: nn.Module, observers: Collection[str]) -> Slots:
    """List the slots of an agent, without the `observers` and what it leaves out of checkpoints."""
    attributes, framework = namespace.attributes(), namespace.framework_objects()
    slots = Slots(owners={"": namespace.owner}, known=framework)
    direct: dict[str, Learnable] = {"network": network, **namespace.direct_parts()}
    for name, part in direct.items():
        slots.known |= _members(name, part)
    for name, value in attributes.items():
        if not namespace.is_saved(name):
            slots.known[name] = value
        elif name not in observers:
            slots.values[name] = value
    saved = {name: value for name, value in attributes.items() if namespace.is_saved(name)}
    ignored = [*framework.values(), *_members("network", network).values()]
    parts = direct | nested_parts(saved, ignored, namespace.home).parts
    seen: set[int] = set()
    for name, part in parts.items():
        for inner, member in _members(name, part).items():
            if id(member) not in seen:
                seen.add(id(member))
                _add_member(slots, inner, member)
    if "policy" in framework:
        slots.owners["policy"] = framework["policy"]
        for name, value in vars(framework["policy"]).items():
            if not name.startswith("_") and type(value) in (*SCALARS, list, dict, Tensor):
                slots.values[f"policy.{name}"] = value
                slots.settings.add(f"policy.{name}")
    for name in "observation_space", "action_space":  # `sample` keeps a generator in a space
        if name in framework:
            slots.owners[name] = framework[name]
            slots.values[f"{name}._np_random"] = vars(framework[name]).get("_np_random")
            slots.settings.add(f"{name}._np_random")
    slots.values = {name: v for name, v in slots.values.items() if namespace.is_saved(name)}
    slots.known = {name: v for name, v in slots.known.items() if type(v) not in SCALARS}
    return slots


def _members(name: str, part: Learnable) -> dict[str, Any]:
    """Return a part with its modules and parameters, by name."""
    if not isinstance(part, nn.Module):
        return {name: part}
    return dict(part.named_modules(prefix=name)) | dict(part.named_parameters(name))


def _add_member(slots: Slots, name: str, member: Any) -> None:
    slots.owners[name] = member
    if isinstance(member, Tensor):
        fields = {"requires_grad": member.requires_grad, "grad": member.grad}
    else:
        fields = {key: value for key, value in vars(member).items() if key not in _REGISTRIES}
        if buffers := dict(member.named_buffers(recurse=False)):
            saved = member.state_dict().keys()
            fields |= {key: value for key, value in buffers.items() if key not in saved}
    for key, value in fields.items():
        if key in MODULE_INTERNALS and isinstance(value, dict | set) and not value:
            continue  # a module has a dozen tables of hooks, nearly always empty
        is_data = isinstance(value, ArrayDict) or hasattr(type(value), "state_dict")
        if package_of(type(value)) == "ppo" and not is_data:
            continue  # a description, such as the network's spec
        slots.values[f"{name}.{key}"] = value
        if is_stock(type(member)) or key in MODULE_INTERNALS or _is_simple(value):
            slots.settings.add(f"{name}.{key}")


def _is_simple(value: Any) -> bool:
    return all(map(_is_simple, value)) if type(value) is tuple else type(value) in SCALARS


def rearranged(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Compare two `Slots.owners`, and return the places whose change a resume cannot repeat.

    Those are a layer that was added or has another class, and a weight that learns and has moved,
    since the optimizer's state would go to the weight that began there.
    """
    first_places = {id(owner): name for name, owner in before.items()}
    names = []
    for name, owner in now.items():
        parent = before.get(name.rpartition(".")[0])
        if isinstance(owner, Tensor):
            if owner.requires_grad and first_places.get(id(owner), name) != name:
                names.append(name)
        elif isinstance(parent, nn.Module) and type(owner) is not type(before.get(name)):
            names.append(name)
    return names
