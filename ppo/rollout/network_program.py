"""Describing to an engine a step that runs the network without learning."""

from ppo.engines.kind import StepFunction
from ppo.engines.program import Program
from ppo.policy.network import ActorCritic


def network_program(name: str, step: StepFunction, network: ActorCritic) -> Program:
    """Return a program that is built again if a weight moves, and watched if it is a user's."""
    weights = list(network.parameters())
    return Program(
        name,
        step,
        can_change=network.has_own_code,
        settings=lambda: [weight.data_ptr() for weight in weights],
        owners=network.modules,
    )
