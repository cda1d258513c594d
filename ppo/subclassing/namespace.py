"""The attributes of an agent: which belong to PPO, and which to its subclass."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar, overload

from ppo.config.section import Section
from ppo.errors import PPOError
from ppo.records.serialization import to_plain
from ppo.subclassing.discovery import Learnable, direct_parts
from ppo.subclassing.reflection import fields_of

_MANGLED = "_PPO__"  # what Python makes of `self.__name` inside the class PPO
_PRIVATE_PARTS = ("parts", "progress", "ranks", "learner", "modules", "attributes", "session")
_PRIVATE_DATA = (
    "arguments",
    "saved_run",
    "samples",
    "has_samples",
    "call",
    "lent_parts",
    "fellows",
)
PRIVATE = frozenset(_MANGLED + name for name in (*_PRIVATE_PARTS, *_PRIVATE_DATA))
# The attributes that the manual reserves. So it does the methods of PPO.
RESERVED = (
    *("config", "options", "scheduled", "observation_space", "action_space", "policy", "network"),
    *("optimizer", "device", "steps", "iteration", "run_dir"),
)
# PPO has these too, but a subclass or a mixin may use them for something else.
_YIELDING = (
    "save",
    "export",
    "record_video",
    "compute_critic_rewards",
    "training_envs",
    "run_log",
    "players",
)
_UNSAVED = f"{_MANGLED}unsaved"
HOOKS = ("on_train_start", "on_iteration_start", "on_iteration_end", "on_train_end")


class Namespace:
    """A view of the attributes that a subclass has put on `owner`, which may be any object."""

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.home = type(owner).__module__
        self._first_parts: dict[str, Learnable] | None = None

    def attributes(self) -> dict[str, Any]:
        """Return the subclass's attributes, in the order of their creation."""
        return {
            name: value
            for name, value in fields_of(self.owner).items()
            if name not in RESERVED and name not in PRIVATE
        }

    def fix_part_names(self) -> None:
        """From now on, know each direct module by its present name, wherever it is put."""
        self._first_parts = self.current_parts()

    def direct_parts(self) -> dict[str, Learnable]:
        """Return the modules and parameters that are an attribute, or an item of one.

        Once training has begun, they keep the names under which a resume will create them. A new
        one counts only if it has replaced one of its class, as a frozen target network may.
        """
        now = self.current_parts()
        if self._first_parts is None:
            return now
        parts = dict(self._first_parts)
        first_ids, present_ids = ({id(part) for part in d.values()} for d in (parts, now))
        for name, part in now.items():
            is_new = id(part) not in first_ids and type(part) is type(parts.get(name))
            if is_new and id(parts[name]) not in present_ids:
                parts[name] = part
        return parts

    def current_parts(self) -> dict[str, Learnable]:
        """Return the direct modules and parameters under the names that they have now."""
        policy = getattr(self.owner, "policy", None)
        found = direct_parts(self.attributes())
        return {name: part for name, part in found.items() if part is not policy}

    def framework_objects(self) -> dict[str, Any]:
        """Return PPO's own objects by name. A subclass may refer to them, but does not own them."""
        fields = fields_of(self.owner)
        objects = {"self": self.owner} | {name: fields[name] for name in RESERVED if name in fields}
        for name, tensor in fields.get("scheduled", {}).items():
            objects[f"scheduled[{name!r}]"] = tensor
        for kind in type(self.owner).__mro__:
            for name, view in vars(kind).items():
                if isinstance(view, PartView) and (part := view.find(self.owner)) is not None:
                    objects[f"PPO.{name}"] = part
        players: Any = objects.get("PPO.players", {})
        for name, fellow in players.items():
            if fellow is not self.owner:
                objects[f"PPO.players[{name!r}]"] = fellow
        return objects

    def framework_settings(self) -> dict[str, Any]:
        """Return the content of PPO's objects that no checkpoint follows if a hook changes it."""
        fields = fields_of(self.owner)
        settings = {
            f"self.{name}": fields[name].model_dump()
            for name in ("config", "options")
            if isinstance(fields.get(name), Section)
        }
        scheduled = fields.get("scheduled", {})
        for name in sorted(scheduled.keys() - getattr(scheduled, "schedulers", ())):
            settings[f"self.scheduled[{name!r}]"] = to_plain(scheduled[name])
        return settings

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


Part = TypeVar("Part")


class PartView(Generic[Part]):
    """Gives read access to one of PPO's private parts, until a subclass takes the name.

    It defines no `__set__`, so an instance attribute of the same name simply hides it.
    """

    def __init__(self, path: str) -> None:
        self._read = attrgetter(_MANGLED + path)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, agent: None, owner: type) -> Self: ...
    @overload
    def __get__(self, agent: object, owner: type) -> Part: ...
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


def yield_to_mixins(kind: type, base: type) -> None:
    """Let a mixin that is listed after `base`, the class PPO, keep the names that it may use."""
    for name in _YIELDING:
        first, *later = [parent for parent in kind.__mro__ if name in vars(parent)]
        if first is base and later:
            setattr(kind, name, vars(later[0])[name])


def check_methods(agent: object, base: type) -> None:
    """Refuse an attribute that hides a method which training calls, such as a `losses` list."""
    for name in vars(base):
        is_method = callable(getattr(base, name)) and not name.startswith("_")
        if (
            is_method
            and name not in ("train", "resume", "stop", *_YIELDING)
            and not callable(value := getattr(agent, name))
        ):
            raise PPOError(
                f"self.{name} is a {type(value).__name__}, but PPO has a method of that name. "
                "Give the attribute another name."
            )
