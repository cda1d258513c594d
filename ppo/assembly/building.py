"""Building a policy from its settled config, and taking a first look at it."""

from collections.abc import Sequence
from typing import Any

from ppo.arrays import Array
from ppo.assembly.agent_spec import AgentSpec
from ppo.assembly.first_look import take_first_look
from ppo.assembly.footprint import check_rollout_fits
from ppo.assembly.game_configs import Role
from ppo.assembly.parent import Parent, inherit_weights
from ppo.envs.backend import Backend
from ppo.errors import ConfigError
from ppo.policy.loading import link_players
from ppo.policy.policy import Policy
from ppo.policy.spec import NetworkSpec
from ppo.seats.joint import Seats, lineup_in
from ppo.system.seeding import Stream, derive_seed, seed_everything


def build_policies(
    agent: AgentSpec,
    roles: Sequence[Role],
    options: Any,
    envs: Backend,
    observations: Array,
    parent: Parent | None,
    ranks: int,
) -> list[Policy]:
    """Build each role's policy, and show it the envs' first `observations`."""
    seed_everything(derive_seed(roles[0].config.run.seed, Stream.NETWORK))
    policies, names = [], [role.seat.name for role in roles if role.seat is not None]
    for place, (config, seat) in enumerate(roles):
        spec = NetworkSpec(envs.observation_space, envs.action_space, config, options)
        shown = observations
        if seat is not None:
            lineup = lineup_in(envs)
            actions = lineup.action_spaces[seat.agents[0]]
            spec = NetworkSpec(seat.layout.space, actions, config, options, seat)
            seats = Seats(lineup, seat, seat.agents, envs.num_envs)
            shown = seats.observations(observations, seats.own_observations(observations))
        check_rollout_fits(config, ranks, spec)
        policy = _new_policy(agent, spec)
        if parent is not None:
            inherit_weights(policy, parent.of_policy(place, names))
        take_first_look(policy, shown)
        policies.append(policy)
    link_players(policies)
    return policies


def _new_policy(agent: AgentSpec, spec: NetworkSpec) -> Policy:
    try:
        return Policy(agent.network_class(spec))
    except RuntimeError as error:
        if "allocate" not in str(error) and "overflow" not in str(error):
            raise
        raise ConfigError(f"is too large for this machine's memory: {error}", "network") from None
