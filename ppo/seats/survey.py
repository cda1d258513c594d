"""Playing a few random games, to learn what the spaces do not tell."""

import math
from dataclasses import dataclass, field

import numpy as np

from ppo import arrays
from ppo.arrays import Array, ArrayDict
from ppo.envs.backend import Backend
from ppo.envs.games.casting import Groups
from ppo.envs.games.lineup import MASK_SOURCES, OBSERVATIONS, STATUS, Column
from ppo.seats.joint import acting_in, check_finite, lineup_in
from ppo.seats.scores import is_zero_sum
from ppo.spaces.layout import Layout, array_name
from ppo.spaces.mask_format import RandomActions
from ppo.system.seeding import isolated_randomness

# The same for every run, so that the seeds of an experiment get the same defaults.
_SEED = 0
_STEPS, _LEAST_STEPS_PER_ENV, _MOST_STEPS_PER_ENV = 512, 32, 1000
_ENOUGH_GAMES = 16


@dataclass
class Survey:
    """What some random games have shown."""

    mask_sources: dict[str, str] = field(default_factory=dict)  # by agent, for those with masks
    look_alike: bool = False  # two agents of one policy have acted on the same observation
    is_zero_sum: bool = False


def survey_games(envs: Backend, groups: Groups, total_steps: int) -> Survey:
    """Play until enough games have ended, but for no longer than a short rollout.

    While no reward has been seen, it goes on for up to a twentieth of the run's `total_steps`.
    """
    usual = max(math.ceil(_STEPS / envs.num_envs), _LEAST_STEPS_PER_ENV)
    longest = max(usual, min(total_steps // 20 // envs.num_envs, _MOST_STEPS_PER_ENV))
    lineup, survey = lineup_in(envs), Survey()
    random_actions = RandomActions(envs.action_space, _SEED)
    first_seen_by: dict[tuple[str, int], str] = {}  # by a group and the hash of an observation
    finished: list[Array] = []
    returns = np.zeros((envs.num_envs, len(lineup.agents)))
    with isolated_randomness(_SEED):
        joint = envs.reset(_SEED)
        for count in range(1, longest + 1):
            for group, agents in groups.items():
                for agent, column in zip(agents, lineup.columns(agents), strict=True):
                    if source := int(joint[STATUS][:, column, Column.MASK_SOURCE].max()):
                        survey.mask_sources[agent] = MASK_SOURCES[source]
                    layout = Layout(lineup.observation_spaces[agent])
                    for env in np.flatnonzero(acting_in(joint)[:, column]).tolist():
                        seen = group, _hash_of(joint, env, agent, layout)
                        survey.look_alike |= first_seen_by.setdefault(seen, agent) != agent
            step = envs.step(random_actions(envs.num_envs, envs.masks))
            steps = np.full(envs.num_envs, count)
            check_finite(step.next_observations, lineup, steps, "the first, random games")
            returns += step.next_observations[STATUS][..., Column.REWARD]
            finished += list(returns[step.terminated])
            returns[step.ended], joint = 0, step.observations
            # Short games end first, and an agent that joins late needs a longer one.
            has_enough = len(finished) >= max(_ENOUGH_GAMES, 2 * envs.num_envs)
            if has_enough or (count >= usual and (returns.any() or np.any(finished))):
                break
    survey.is_zero_sum = is_zero_sum(finished or list(returns))
    return survey


def _hash_of(joint: ArrayDict, env: int, agent: str, layout: Layout) -> int:
    parts = (joint[array_name(f"{OBSERVATIONS}.{agent}", name)] for name in layout.parts)
    return hash(tuple(p[env] if arrays.is_text_array(p) else p[env].tobytes() for p in parts))
