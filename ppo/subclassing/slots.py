"""The places where an agent keeps state that no `state_dict` holds."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ppo.arrays import ArrayDict
from ppo.records.serialization import SCALARS, NotRebuildable, Restorer
from ppo.subclassing.discovery import MODULE_INTERNALS, Part, direct_parts, nested_parts
from ppo.subclassing.namespace import HOOKS, Namespace
from ppo.subclassing.reflection import is_stock, package_of

_IN_STATE_DICT = ("_parameters", "_buffers", "_modules")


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
        if isinstance(owner, Tensor) or attribute in getattr(owner, "_buffers", ()):
            setattr(owner, attribute, value)
        else:
            object.__setattr__(owner, attribute, value)

    def delete(self, name: str) -> None:
        if name in self.values:
            prefix, _, attribute = name.rpartition(".")
            delattr(self.owners[prefix], attribute)

    def has_owner(self, name: str) -> bool:
        return name.rpartition(".")[0] in self.owners


def read_slots(namespace: Namespace, network: nn.Module) -> Slots:
    """List the slots of an agent, without those that it leaves out of checkpoints."""
    attributes, framework = namespace.attributes(), namespace.framework_objects()
    slots = Slots(owners={"": namespace.owner}, known=framework)
    direct: dict[str, Part] = {"network": network, **direct_parts(attributes)}
    for name, part in direct.items():
        slots.known |= _members(name, part)
    for name, value in attributes.items():
        if not namespace.is_saved(name):
            slots.known[name] = value
        elif name not in direct and name not in HOOKS:  # a hook from outside only observes
            slots.values[name] = value
    saved = {name: value for name, value in attributes.items() if namespace.is_saved(name)}
    ignored = [*framework.values(), *_members("network", network).values()]
    parts = direct | nested_parts(saved, ignored).parts
    seen: set[int] = set()
    for name, part in parts.items():
        for inner, member in _members(name, part).items():
            if id(member) not in seen:
                seen.add(id(member))
                _add_member(slots, inner, member)
    for name in "observation_space", "action_space":  # `sample` keeps a generator in a space
        if name in framework:
            slots.owners[name] = framework[name]
            slots.values[f"{name}._np_random"] = vars(framework[name]).get("_np_random")
            slots.settings.add(f"{name}._np_random")
    slots.values = {name: v for name, v in slots.values.items() if namespace.is_saved(name)}
    slots.known = {name: v for name, v in slots.known.items() if type(v) not in SCALARS}
    return slots


def _members(name: str, part: Part) -> dict[str, Any]:
    """Return a part with its modules and parameters, by name."""
    if not isinstance(part, nn.Module):
        return {name: part}
    return dict(part.named_modules(prefix=name)) | dict(part.named_parameters(name))


def _add_member(slots: Slots, name: str, member: Any) -> None:
    slots.owners[name] = member
    if isinstance(member, Tensor):
        fields = {"requires_grad": member.requires_grad, "grad": member.grad}
    else:
        fields = {key: value for key, value in vars(member).items() if key not in _IN_STATE_DICT}
        if buffers := dict(member.named_buffers(recurse=False)):
            saved = member.state_dict().keys()
            fields |= {key: value for key, value in buffers.items() if key not in saved}
    for key, value in fields.items():
        is_data = isinstance(value, ArrayDict) or hasattr(type(value), "state_dict")
        if package_of(type(value)) == "ppo" and not is_data:
            continue  # a description, such as the network's spec
        slots.values[f"{name}.{key}"] = value
        if is_stock(type(member)) or key in MODULE_INTERNALS or _is_simple(value):
            slots.settings.add(f"{name}.{key}")


def _is_simple(value: Any) -> bool:
    return all(map(_is_simple, value)) if type(value) is tuple else type(value) in SCALARS
