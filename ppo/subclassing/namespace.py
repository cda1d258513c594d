"""The attributes of an agent: which belong to PPO, and which to its subclass."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ppo.errors import PPOError
from ppo.subclassing.reflection import fields_of

PRIVATE = "_PPO__"  # what Python makes of `self.__name` inside the class PPO
# The attributes that the manual reserves. So it does the methods of PPO.
RESERVED = (
    *("config", "options", "scheduled", "observation_space", "action_space", "policy", "network"),
    *("optimizer", "device", "steps", "iteration", "run_dir"),
)
_UNSAVED = f"{PRIVATE}unsaved"
HOOKS = ("on_train_start", "on_iteration_start", "on_iteration_end", "on_train_end")


@dataclass(frozen=True)
class Namespace:
    """A view of the attributes that a subclass has put on `owner`, which may be any object."""

    owner: object

    def attributes(self) -> dict[str, Any]:
        """Return the subclass's attributes, in the order of their creation."""
        policy = getattr(self.owner, "policy", None)
        return {
            name: value
            for name, value in fields_of(self.owner).items()
            if name not in RESERVED
            and not name.startswith(PRIVATE)
            and (value is not policy or value is None)
        }

    def framework_objects(self) -> dict[str, Any]:
        """Return PPO's own objects by name. A subclass may refer to them, but does not own them."""
        fields = fields_of(self.owner)
        objects = {"self": self.owner} | {name: fields[name] for name in RESERVED if name in fields}
        for name, tensor in fields.get("scheduled", {}).items():
            objects[f"scheduled[{name!r}]"] = tensor
        for name in "collector", "evaluator", "hardware", "engine", "learning_rates":
            view = getattr(type(self.owner), name, None)
            if isinstance(view, PartView) and (part := view.find(self.owner)) is not None:
                objects[f"PPO.{name}"] = part
        return objects

    def is_saved(self, name: str) -> bool:
        """Return whether checkpoints hold this attribute, or this place below one."""
        return not any(
            name == left_out or name.startswith((f"{left_out}.", f"{left_out}["))
            for kind in type(self.owner).__mro__
            for left_out in vars(kind).get(_UNSAVED, ())
        )

    def replaces_a_method(self) -> bool:
        """Return whether a method has been replaced on the instance, as a sweep does to a hook."""
        return any(callable(getattr(type(self.owner), name, None)) for name in vars(self.owner))


class PartView:
    """Gives read access to one of PPO's private parts, until a subclass takes the name.

    It defines no `__set__`, so an instance attribute of the same name simply hides it.
    """

    def __init__(self, path: str) -> None:
        self._read = attrgetter(PRIVATE + path)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, agent: object, owner: type) -> Any:
        if agent is None:
            return self
        if (part := self.find(agent)) is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return part

    def find(self, agent: object) -> Any:
        """Return the part, or None if it has not been built yet."""
        try:
            return self._read(agent)
        except AttributeError:
            return None


def declare_unsaved(kind: type, names: Iterable[str]) -> None:
    """Leave these attributes of a class's instances out of checkpoints. Subclasses inherit that."""
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if not isinstance(name, str) or name in RESERVED:
            raise PPOError(
                f"{kind.__name__}: `unsaved` takes the names of your own attributes, not {name!r}."
            )
    setattr(kind, _UNSAVED, [name.removeprefix("self.") for name in names])


def check_methods(agent: object, base: type) -> None:
    """Refuse an attribute that hides one of `base`'s methods, such as a list named `losses`."""
    for name in vars(base):
        is_method = callable(getattr(base, name)) and not name.startswith("_")
        if is_method and not callable(value := getattr(agent, name)):
            raise PPOError(
                f"self.{name} is a {type(value).__name__}, but PPO has a method of that name. "
                "Give the attribute another name."
            )
