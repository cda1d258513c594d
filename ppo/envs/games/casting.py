"""Sorting a game's agents into groups, which share a policy, and teams, which share a result."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ppo.config.agent_keys import AgentsConfig
from ppo.envs.games.lineup import Lineup
from ppo.errors import ConfigError, did_you_mean

Groups = dict[str, tuple[str, ...]]  # agents by a name, both in the env's order


def find_groups(lineup: Lineup, settings: AgentsConfig) -> Groups:
    """Return `env.agents.groups`, or else a group for each kind of spaces."""
    pairs = {
        agent: (lineup.observation_spaces[agent], lineup.action_spaces[agent])
        for agent in lineup.agents
    }
    if settings.groups is not None:
        groups = _checked(settings.groups, lineup, "env.agents.groups")
        for name, (first, *others) in groups.items():
            for other in others:
                if pairs[other] != pairs[first]:
                    raise ConfigError(
                        f"{first!r} and {other!r} cannot share a policy, since their spaces "
                        f"differ: {pairs[first]} and {pairs[other]}",
                        f"env.agents.groups.{name}",
                    )
        return groups
    by_first: dict[str, list[str]] = {}
    for agent in lineup.agents:
        first = next((other for other in by_first if pairs[other] == pairs[agent]), agent)
        by_first.setdefault(first, []).append(agent)
    names = [_name_of(members) for members in by_first.values()]
    uses = Counter(names)
    return {
        name if uses[name] == 1 else members[0]: tuple(members)
        for name, members in zip(names, by_first.values(), strict=True)
    }


def find_teams(lineup: Lineup, settings: AgentsConfig) -> Groups:
    """Return `env.agents.teams`, or else go by the names: red_0 and red_1 play against blue_0.

    If all agents are of one kind, as player_0 and player_1 are, each plays for itself.
    """
    if settings.teams is not None:
        return _checked(settings.teams, lineup, "env.agents.teams")
    teams: Groups = {}
    for agent in lineup.agents:
        teams[_kind(agent)] = (*teams.get(_kind(agent), ()), agent)
    return teams if len(teams) > 1 else {agent: (agent,) for agent in lineup.agents}


def _kind(agent: str) -> str:
    """Return an agent's name without its number, as in PettingZoo's `<kind>_<number>`."""
    return re.sub(r"[\W_]*\d+$", "", agent) or "agents"


def _name_of(members: Sequence[str]) -> str:
    if len(members) == 1:
        return members[0]
    kinds = set(map(_kind, members))
    return kinds.pop() if len(kinds) == 1 else "agents"


def _checked(written: Mapping[str, Sequence[str]], lineup: Lineup, key: str) -> Groups:
    """Refuse a division that does not name each agent exactly once, and put it in order."""
    uses = Counter(agent for members in written.values() for agent in members)
    for agent, count in uses.items():
        if agent not in lineup.agents:
            hint = did_you_mean(agent, lineup.agents) or f" It has: {', '.join(lineup.agents)}"
            raise ConfigError(f"the env has no agent {agent!r}.{hint}", key)
        if count > 1:
            raise ConfigError(f"{agent!r} is listed {count} times. List each agent once", key)
    if missing := [agent for agent in lineup.agents if agent not in uses]:
        raise ConfigError(f"leaves out {', '.join(missing)}. List each agent once", key)
    name_of = {agent: name for name, members in written.items() for agent in members}
    groups: Groups = {}
    for agent in lineup.agents:
        groups[name_of[agent]] = (*groups.get(name_of[agent], ()), agent)
    return groups
