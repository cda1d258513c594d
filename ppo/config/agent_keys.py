"""The keys of `env.agents`, for an env with several agents."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, field_validator

from ppo.config.markers import DefaultIs, FreeForm, ShapesPolicy, UserNames
from ppo.config.scalars import AnyCase, Count, Fraction
from ppo.config.section import Section
from ppo.config.value_types import ByName, Name, Names, as_plain_data

# The values of `eval.opponent` that name no run.
AUTO, NO_OPPONENT, RANDOM, SNAPSHOTS = OPPONENT_WORDS = ("auto", "none", "random", "snapshots")


class SelfPlayConfig(Section):
    """The pool of frozen snapshots that a policy trains against."""

    snapshots: Count = 10
    every: Count = 50_000
    latest_share: Fraction = 0.5


class AgentsConfig(Section):
    """Which policies the agents of a PettingZoo env get, and whom those play against."""

    groups: Annotated[dict[Name, Names] | None, UserNames, ShapesPolicy] = None
    """`{name: [agent ids]}`, with [a policy](agents.md#policies) for each group; null: agents with
    equal spaces share one."""
    identity: Annotated[bool | None, ShapesPolicy, DefaultIs("if agents may see the same")] = None
    """Tell a shared policy [which agent](agents.md#policies) it acts for."""
    critic: Annotated[Literal["own", "shared"], AnyCase, ShapesPolicy] = "own"
    """`own`, or `shared`: [the critic](agents.md#a-shared-critic) also reads `env.state()`, or else
    all observations."""
    settings: Annotated[ByName[dict[str, Any]], AfterValidator(as_plain_data), FreeForm] = {}
    """[Keys of one policy](agents.md#policies), by its name, as in `{speaker_0: {ppo: {epochs:
    4}}}`. A run adds the defaults in which its policies differ."""
    teams: Annotated[dict[Name, Names] | None, UserNames, DefaultIs("by the agents' names")] = None
    """`{name: [agent ids]}`: [the sides](agents.md#opponents) that play against one another."""
    self_play: SelfPlayConfig | None = None
    """[Train against snapshots](agents.md#self-play): `true`, or any of `{snapshots: 10, every:
    50000, latest_share: 0.5}`; null: all agents play the current policy."""

    @field_validator("self_play", mode="before")
    @classmethod
    def _from_bool(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return value
