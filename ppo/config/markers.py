"""The traits that a config key can have, written on its field as `Annotated[int, Incidental]`.

A trait on a section holds for every key below it. traits.py finds the keys that have one.
"""

from dataclasses import dataclass
from enum import Enum


class Trait:
    """Base class of the traits. A key that has a trait also has that trait's base classes."""


class ShapesPolicy(Trait):
    """The key cannot change once the policy has weights, and `run.init_from` inherits it."""


class PresenceShapesPolicy(ShapesPolicy):
    """The key's value may change for a trained policy, but not from null or to null."""


class FixedOnceBegun(Trait):
    """A resume refuses to change the key."""


class Incidental(Trait):
    """`ppo report` groups runs that differ in the key.

    It says where or how fast a run went, or its value is found anew for each seed.
    """


class MachineSpecific(Trait):
    """The key may differ between the machines that share a sweep."""


class IsFile(Trait):
    """The key names a file, relative to the config file in which it is written."""


class IsFileOrDataset(IsFile):
    """The key may also be the id of a Minari dataset, such as mujoco/hopper/expert-v0."""


class NamesModule(Trait):
    """The key may be `module:Name`, so the module's folder is looked for and saved."""


class NamesModuleWithDot(NamesModule):
    """The key may also be written `module.Name`."""


class FreeForm(Trait):
    """The keys below this one are the user's own, so their letter case matters."""


class UserNames(Trait):
    """The keys just below this one are names of the user's, in which case and dots matter."""


class DottedUserNames(UserNames):
    """In a dotted key, such a name goes on up to a key of its entry, as in `arm.camera.id`."""


class Needs(Enum):
    """What must hold for a key to have an effect. The value is the warning's reason otherwise."""

    BOX_ACTIONS = "the env's actions are discrete"
    GAUSSIAN = "a Beta learns its spread"
    MEMORY = "network.memory is null"
    DEMONSTRATIONS = "pretrain.data is null"
    STACK = "env.markov_length is 1"
    NORMALIZER = "no observation is normalised"
    PRIORITIES = "ppo.priority_exponent is 0"
    TEXT = "the observations hold no text"
    CHANNELS = "no part of the observation has three axes or more"
    BYTE_IMAGE = "there is no byte image"
    NORMALIZABLE = (
        "it applies to a Box, except to byte images, which are scaled to [0, 1], and to the parts "
        "in network.encoders"
    )


@dataclass(frozen=True)
class DefaultIs:
    """The manual's words for a default that is not simply the field's value."""

    text: str
