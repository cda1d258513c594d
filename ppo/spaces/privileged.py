"""Recognising the part of an observation that only a simulator knows, and only the critic needs."""

from gymnasium import spaces

from ppo.spaces.kinds import Space

# Each privileged key, and the keys of the policy's part beside which it counts as such.
_BESIDE = {"critic": ("policy", "actor"), "privileged_state": ("state",)}


def privileged_keys(space: Space) -> list[str]:
    """Return the keys of a Dict observation that a deployed policy would not be given."""
    keys = space.spaces.keys() if isinstance(space, spaces.Dict) else set()
    return [key for key, beside in _BESIDE.items() if key in keys and not keys.isdisjoint(beside)]
