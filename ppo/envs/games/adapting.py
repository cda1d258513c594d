"""Recognising a PettingZoo env, and wrapping it as a `Game`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ppo import arrays
from ppo.config.keys import Config
from ppo.envs.games.game import Game
from ppo.envs.games.lineup import Lineup
from ppo.envs.games.parallel import ParallelGame
from ppo.envs.games.turns import TurnBasedGame
from ppo.envs.layers import pettingzoo_base
from ppo.errors import ConfigError, PPOError
from ppo.spaces.kinds import Space, with_any_text
from ppo.spaces.layout import Layout


def as_game(env: Any, config: Config, number: int) -> Game:
    """Wrap a PettingZoo env, which is copy `number`."""
    _refuse_single_agent_keys(config)
    ids = list(getattr(env, "possible_agents", None) or [])
    agents = tuple(map(str, ids))
    if not agents or len(set(agents)) < len(agents):
        raise ConfigError(
            f"the env's possible_agents is {ids!r:.200}. PettingZoo's rule: the constructor sets "
            "it to a list that has each agent once",
            "env.id",
        )
    lineup = Lineup(
        agents,
        {str(agent): with_any_text(_space_of(env, agent, "observation")) for agent in ids},
        {str(agent): _space_of(env, agent, "action") for agent in ids},
        takes_turns=pettingzoo_base(env) == "AECEnv",
    )
    if config.env.agents.critic == "shared":
        lineup = dataclasses.replace(lineup, state_space=_state_space(env))
    kind = TurnBasedGame if lineup.takes_turns else ParallelGame
    return kind(env, lineup, config, number)


def _refuse_single_agent_keys(config: Config) -> None:
    in_use = {
        "env.action_repeat": config.env.action_repeat > 1,
        "env.terminal_on_life_loss": config.env.terminal_on_life_loss,
        "ppo.extend_horizon": config.ppo.extend_horizon,
        "pretrain.data": config.pretrain.data is not None,
    }
    for key, is_used in in_use.items():
        if is_used:
            raise ConfigError("needs an env with one agent, and this is a PettingZoo env", key)


def _space_of(env: Any, agent: Any, role: str) -> Space:
    """Return an agent's "observation" or "action" space, from a method, a dict or one for all."""
    given = getattr(env, f"{role}_space", None)
    try:
        space = given(agent) if callable(given) else given
    except (AttributeError, KeyError, TypeError) as error:
        space = error
    if type(space) is dict:
        space = space.get(agent)
    if not isinstance(space, spaces.Space):
        raise ConfigError(
            f"{role}_space({agent!r}) gives {space!r:.200}. PettingZoo's rule: that method returns "
            "a Gymnasium space for each of possible_agents",
            "env.id",
        )
    try:
        Layout(space).check_supported(role)
    except ConfigError as error:
        raise ConfigError(f"for agent {agent!r}, {error.message}", error.key) from None
    return space


def _state_space(env: Any) -> Space | None:
    """Return the space of `env.state()`; None if the env has none. Only a call can tell."""
    env.reset(seed=0)
    try:
        state = env.state()
    except NotImplementedError:
        return None
    if state is None:
        return None
    if isinstance(declared := getattr(env, "state_space", None), spaces.Space):
        return with_any_text(declared)
    if isinstance(state, Mapping) or (array := arrays.to_numpy(state)).dtype.kind not in "biuf":
        raise PPOError(
            f"env.state() gives {state!r:.80}. Return an array of numbers, or describe it in the "
            "env's `state_space`."
        )
    return spaces.Box(-np.inf, np.inf, array.shape, np.float32)
