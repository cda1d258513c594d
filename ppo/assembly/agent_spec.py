"""What assembly needs to know of an agent's class, and how a config names that class."""

from dataclasses import dataclass
from typing import Any, TypeVar

from ppo.config.defaults.resolve import fill
from ppo.config.keys import Config, Options
from ppo.config.loading import ConfigSource, load_config
from ppo.config.references import import_object, reference_to
from ppo.errors import ConfigError, warn
from ppo.policy.network import ActorCritic

Agent = TypeVar("Agent")


@dataclass(frozen=True)
class AgentSpec:
    """The choices that a subclass makes before any of its methods run."""

    network_class: type[ActorCritic] = ActorCritic
    options_class: type[Options] = Options
    subclass: type | None = None  # None for PPO itself
    has_own_estimate: bool = False  # whether it overrides how advantages are estimated
    has_own_streams: bool = False  # whether it overrides `compute_critic_rewards`
    has_own_rewards: bool = False  # whether it overrides `compute_rewards`
    has_own_optimizer: bool = False  # whether it overrides `build_optimizer`


def describe_agent(kind: Any, base: Any) -> AgentSpec:
    """Describe `kind`, which is `base` (the class PPO) or a subclass of it."""
    for name, required in ("network_class", ActorCritic), ("Options", Options):
        if not (isinstance(value := getattr(kind, name), type) and issubclass(value, required)):
            raise ConfigError(f"{kind.__name__}.{name} must be a subclass of {required.__name__}")

    def overrides(name: str) -> bool:
        return getattr(kind, name) is not getattr(base, name)

    return AgentSpec(
        kind.network_class,
        kind.Options,
        subclass=None if kind is base else kind,
        has_own_estimate=overrides("compute_advantages") or overrides("estimate"),
        has_own_streams=overrides("compute_critic_rewards"),
        has_own_rewards=overrides("compute_rewards"),
        has_own_optimizer=overrides("build_optimizer"),
    )


def fit_to_agent(agent: AgentSpec, config: Config) -> Config:
    """Turn off the defaults that could work against a subclass's own code."""
    # An estimate of the user's may count on being called once per rollout.
    if agent.has_own_estimate and config.ppo.recompute_advantages is None:
        config = config.replace("ppo", recompute_advantages=False)
    if agent.has_own_estimate or agent.has_own_rewards or agent.has_own_streams:
        # Such code may read ppo.gamma.
        if config.ppo.extend_horizon:
            warn(
                "ppo.extend_horizon does not change self.config.ppo.gamma or gae_lambda. Where "
                "your subclass reads those, it keeps the shorter horizon."
            )
        config = fill(config, "ppo", extend_horizon=False)
    has_own_network = agent.network_class is not ActorCritic
    if has_own_network:  # which may count on the critic's width
        config = fill(config, "network", value=None)
    if has_own_network or agent.has_own_optimizer:  # pretrained weights, or a decay of its own
        config = fill(config, "ppo", weight_decay=0.0)
    if agent.has_own_optimizer:  # which may have one group for the policy and the critic
        config = fill(config, "ppo", value_learning_rate=None, kl_budget=None)
    return config


def check_critics_are_fed(agent: AgentSpec, config: Config) -> None:
    """Refuse a critic that gets its rewards neither from `info` nor from the agent."""
    unfed = config.ppo.critics.keys() - config.critic_info_keys.keys()
    if unfed and not agent.has_own_streams:
        raise ConfigError(
            "needs an info_key, or a subclass whose compute_critic_rewards supplies its rewards",
            f"ppo.critics.{min(unfed)}",
        )


def agent_class(base: type[Agent], source: ConfigSource) -> type[Agent]:
    """Return the subclass of `base` that the config names in `agent:`, or else `base`."""
    config = load_config(source)
    if config.agent is None:
        return base
    with config.origin.locating():
        named = import_object(config.agent, "agent", config.python_path)
        if not (isinstance(named, type) and issubclass(named, base)):
            raise ConfigError(f"{config.agent} is not a subclass of PPO", "agent")
    return named


def record_agent(agent: AgentSpec, config: Config) -> Config:
    """Name the subclass in the config, so that the saved run knows what trained it."""
    if agent.subclass is None:
        return config
    reference, config = reference_to(agent.subclass, config)
    if config.agent is not None and config.agent != reference:
        named = import_object(config.agent, "agent", config.python_path)
        if named not in agent.subclass.__mro__:
            raise ConfigError(f"names {config.agent}, but the agent is a {reference}", "agent")
    return config.model_copy(update={"agent": reference})
