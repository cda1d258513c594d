"""Building what plays the policies in the training envs."""

from collections.abc import Sequence
from contextlib import nullcontext

from ppo.arrays import Array
from ppo.assembly.engine_choices import EngineChoices
from ppo.assembly.hardware import Hardware
from ppo.config.keys import Config
from ppo.engines.choice import EAGER
from ppo.envs.backend import Backend
from ppo.policy.policy import Policy
from ppo.rollout.base_collector import BaseCollector, RolloutSource
from ppo.rollout.collector import Collector
from ppo.seats.actor import SeatActor
from ppo.seats.collector import FellowCollector, GameCollector
from ppo.system.own_randomness import OwnRandomness
from ppo.system.ranks import Ranks
from ppo.system.waiting import Waits


def build_collectors(
    envs: Backend,
    policies: Sequence[Policy],
    hardware: Hardware,
    engines: Sequence[EngineChoices],
    streams: Sequence[OwnRandomness],
    *,
    first: Array,
    ranks: Ranks,
    waits: Waits,
) -> tuple[BaseCollector, list[RolloutSource]]:
    """Return the collector of the envs, and where each policy gets its rollouts from."""
    config, device = policies[0].config, hardware.acting_device
    if policies[0].seat is None:
        collector = Collector(
            envs,
            policies[0],
            config,
            device,
            engines[0].acting,
            first=first,
            ranks=ranks,
            randomness=streams[0],
            waits=waits,
        )
        return collector, [collector]
    actors = [
        SeatActor(policy, envs.num_envs, device, choices.acting, randomness)
        for policy, choices, randomness in zip(policies, engines, streams, strict=True)
    ]
    games = GameCollector(envs, actors, config, streams[0], first, waits)
    return games, [games, *(FellowCollector(games, actor) for actor in actors[1:])]


def previewing_collector(envs: Backend, policy: Policy, config: Config) -> BaseCollector:
    """Return a collector that plays a loaded policy, and leaves it as it is."""
    if policy.seat is None:
        return Collector(envs, policy, config, frozen=True)
    device = policy.network.device
    actors = [
        SeatActor(each, envs.num_envs, device, EAGER, nullcontext(), frozen=True)
        for each in policy.all_policies
    ]
    return GameCollector(envs, actors, config, nullcontext())
