"""Settling a game's config: its policies, a config for each, and whom they are scored against."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import spaces

from ppo.assembly.parent import Parent
from ppo.assembly.resolution import PolicySpaces, resolve_spaces
from ppo.config.agent_keys import AUTO, OPPONENT_WORDS, RANDOM, AgentsConfig
from ppo.config.defaults.resolve import fill
from ppo.config.keys import Config
from ppo.config.policy_keys import take_over_policy
from ppo.config.reading.dotted_keys import nested
from ppo.config.section import validate
from ppo.envs.backend import Backend
from ppo.envs.games.casting import Groups, find_groups, find_teams
from ppo.envs.games.lineup import Lineup
from ppo.envs.quiet import holding_warnings
from ppo.errors import ConfigError, IdleKeyWarning, PPOWarning, did_you_mean, warn
from ppo.policy.seat_view import IDENTITY_KEY, STATE_KEY, SeatView
from ppo.seats.joint import lineup_in
from ppo.seats.survey import Survey, survey_games
from ppo.spaces.layout import is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.privileged import privileged_keys
from ppo.system.ranks import Ranks

# The keys in which two policies of a run may differ: all of `network`, all of `ppo` but these, ...
_SHARED_PPO_KEYS = ("total_steps", "rollout_steps", "defaults", "critics", "extend_horizon")
# ... and these of `env`.
_OWN_ENV_KEYS = ("action_mask", "markov_length", "markov_padding", "grayscale", "resize")
_SECTIONS = ("env", "network", "ppo")


class Role(NamedTuple):
    """The settled config of one policy, and its seats if it plays in a game."""

    config: Config
    seat: SeatView | None = None


def refuse_game_keys(config: Config) -> None:
    """Refuse the keys for several agents, in an env that has one."""
    written = [f"env.agents.{name}" for name in config.env.agents.model_dump(exclude_defaults=True)]
    if config.eval.has_opponent:
        written.append("eval.opponent")
    if written:
        raise ConfigError("needs a PettingZoo env, and this env has one agent", written[0])


def resolve_game(
    config: Config, envs: Backend, ranks: Ranks, parent: Parent | None, new_env: bool
) -> list[Role]:
    """Return the role of each policy. The first one's config is the run's.

    It records in `env.agents.settings` how the others differ, so that it repeats the whole run.
    """
    if ranks.size > 1:
        raise ConfigError("torchrun cannot train a PettingZoo env. Start one process", "env.id")
    if parent is not None and "seat" not in parent.checkpoint:
        raise ConfigError(
            "was trained on an env with one agent, and this is a game", "run.init_from"
        )
    lineup, keys = lineup_in(envs), config.env.agents
    groups = find_groups(lineup, keys)
    _check_game_keys(keys, groups, find_teams(lineup, keys))
    survey = Survey()
    if not config.origin.resuming:
        survey = survey_games(envs, groups, config.ppo.total_steps)
    config = fill(_with_opponent(config, survey), "ppo", extend_horizon=False)
    if keys.identity is None:
        config = _with_agent_keys(config, identity=survey.look_alike)

    roles: list[Role] = []
    notices: list[list[Warning | str]] = []
    for place, (name, agents) in enumerate(groups.items()):
        own = config
        if parent is not None and place > 0:  # the run's config has inherited from the first
            own = take_over_policy(own, parent.of_policy(place, list(groups)).config)
        own = _with_settings(own, name, config.env.agents.settings.get(name, {}))
        if roles:
            own = own.replace("ppo", rollout_steps=roles[0].config.ppo.rollout_steps)
        seat = _seat_view(own.env.agents, lineup, name, agents)
        own = _with_visible_parts(_with_masks(own, agents, survey, lineup), seat)
        samples = 1 if lineup.takes_turns else len(agents)
        found = PolicySpaces(seat.layout.space, lineup.action_spaces[agents[0]], samples)
        held: list[warnings.WarningMessage] = []
        with warnings.catch_warnings(action="always", category=PPOWarning), holding_warnings(held):
            roles.append(Role(resolve_spaces(own, envs, ranks, new_env, found), seat))
        notices.append([notice.message for notice in held])
    _give_notices(notices)
    return _with_differences_recorded(roles, list(groups))


def _check_game_keys(keys: AgentsConfig, groups: Groups, teams: Groups) -> None:
    for name in keys.settings.keys() - groups.keys():
        hint = did_you_mean(name, groups) or f" Its policies: {', '.join(groups)}"
        raise ConfigError(f"the run has no policy {name!r}.{hint}", f"env.agents.settings.{name}")
    if keys.self_play is not None and len(teams) < 2:
        raise ConfigError("needs two teams or more, and the env has one", "env.agents.self_play")


def _with_agent_keys(config: Config, **values: Any) -> Config:
    return config.replace("env", agents=config.env.agents.model_copy(update=values))


def _with_opponent(config: Config, survey: Survey) -> Config:
    """Settle `eval.opponent`. Where nothing shows the game to be a contest, "auto" stays."""
    opponent = config.eval.opponent
    if opponent == AUTO and (survey.is_zero_sum or config.env.agents.self_play is not None):
        opponent = RANDOM
    elif opponent not in OPPONENT_WORDS:
        opponent = str(Path(opponent).expanduser().resolve())
    return config.replace("eval", opponent=opponent)


def _with_settings(config: Config, name: str, settings: Mapping[str, Any]) -> Config:
    """Lay one policy's own keys over the run's. Each value replaces the run's as a whole."""
    prefix = f"env.agents.settings.{name}"
    for section, values in nested(settings).items():
        if section not in _SECTIONS or not isinstance(values, Mapping):
            message = "a policy's own keys stand under env, network or ppo, as in ppo.epochs"
            raise ConfigError(message, f"{prefix}.{section}")
        current = getattr(config, section)
        written = current.model_dump(exclude_unset=True) | values
        checked = validate(type(current), written, f"{prefix}.{section}")
        for key in values:
            shared, own = f"{section}.{key}", f"{prefix}.{section}.{key}"
            if not _may_differ(section, key):
                raise ConfigError(f"is the same for all policies. Set {shared}", own)
            if config.origin.is_overridden(shared) and not config.origin.is_overridden(own):
                warn(f"The override of {shared} does not reach {name}, which has {own}.")
        config = config.replace(section, **{key: getattr(checked, key) for key in values})
    return config


def _may_differ(section: str, key: str) -> bool:
    if section == "env":
        return key in _OWN_ENV_KEYS
    return section == "network" or key not in _SHARED_PPO_KEYS


def _seat_view(keys: AgentsConfig, lineup: Lineup, name: str, agents: tuple[str, ...]) -> SeatView:
    state = None
    if keys.critic == "shared":
        state = lineup.state_space
        if state is None:
            state = spaces.Dict(list(lineup.observation_spaces.items()))
    knows_identity = bool(keys.identity) and len(agents) > 1
    return SeatView(name, agents, lineup.observation_spaces[agents[0]], knows_identity, state)


def _with_masks(config: Config, agents: tuple[str, ...], survey: Survey, lineup: Lineup) -> Config:
    """Record where a policy's agents have shown masks. Without masks, "auto" stays."""
    place = lineup.mask_places[agents[0]]
    if config.env.is_masked and place.start == place.stop:  # the key is for other policies
        return config.replace("env", action_mask="auto")
    sources = [survey.mask_sources[agent] for agent in agents if agent in survey.mask_sources]
    return config.replace("env", action_mask=sources[0]) if sources else config


def _with_visible_parts(config: Config, seat: SeatView) -> Config:
    """Show the policy its identity, and the critic alone the shared state."""
    network, added = config.network, list(seat.added_spaces)
    if STATE_KEY in added and network.shared:
        message = "cannot be true with env.agents.critic: shared, whose critic reads more"
        raise ConfigError(message, "network.shared")
    policy_keys, value_keys = network.policy_keys, network.value_keys
    if STATE_KEY in added:
        hidden = [*privileged_keys(seat.own_space), STATE_KEY]
        if config.env.action_mask == "observation":
            hidden.append(MASK_KEY)
        space = seat.layout.space
        assert isinstance(space, spaces.Dict)
        policy_keys = policy_keys or [str(key) for key in space.spaces if key not in hidden]
    if IDENTITY_KEY in added and policy_keys is not None and IDENTITY_KEY not in policy_keys:
        policy_keys = [*policy_keys, IDENTITY_KEY]
    if value_keys is not None:
        lacking = [key for key in added if not any(is_below(own, key) for own in value_keys)]
        value_keys = [*value_keys, *lacking]
    keys = {"policy_keys": policy_keys, "value_keys": value_keys}
    return config.replace("network", **{name: x for name, x in keys.items() if x is not None})


def _give_notices(notices: list[list[Warning | str]]) -> None:
    """Give each policy's warnings once. A key that has an effect on some policy needs none."""
    texts = [set(map(str, own)) for own in notices]
    for text, notice in {str(notice): notice for own in notices for notice in own}.items():
        if not isinstance(notice, IdleKeyWarning) or all(text in own for own in texts):
            warn(text)


def _with_differences_recorded(roles: list[Role], names: list[str]) -> list[Role]:
    """Put into `env.agents.settings` what the user wrote there, and what differs from the first."""
    sections = [role.config.model_dump(include=set(_SECTIONS)) for role in roles]
    written = roles[0].config.env.agents.settings
    settings: dict[str, Any] = {}
    for name, own in zip(names, sections, strict=True):
        written_keys = nested(written.get(name, {}))
        for section, values in own.items():
            for key, value in values.items():
                differs = value != sections[0][section][key] and _may_differ(section, key)
                if differs or key in written_keys.get(section, ()):
                    settings.setdefault(name, {}).setdefault(section, {})[key] = value
    return [Role(_with_agent_keys(role.config, settings=settings), role.seat) for role in roles]
