"""From a config to the parts of an agent. All bad input is refused here, before a run begins."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from gymnasium import spaces
from gymnasium.vector import VectorEnv

from ppo.config.defaults import resolve_defaults
from ppo.config.loading import ConfigSource, load_config
from ppo.config.references import import_object, is_importable, reference_to
from ppo.config.schema import Config, Options
from ppo.config.section import validate
from ppo.engines.hardware import Hardware, choose_hardware
from ppo.envs.backend import Backend
from ppo.envs.opening import EnvSource, open_envs
from ppo.errors import ConfigError
from ppo.policy.network import ActorCritic, NetworkSpec
from ppo.policy.policy import Policy
from ppo.records.run_folder import check_folder_is_free
from ppo.rollout.collector import Collector
from ppo.rollout.evaluation import Evaluator
from ppo.seeding import Stream, derive_seed, seed_everything
from ppo.spaces.kinds import is_normalizable

if TYPE_CHECKING:
    from ppo.trainer import PPO

Agent = TypeVar("Agent", bound="PPO")


@dataclass
class Parts:
    config: Config  # resolved
    options: Any
    policy: Policy
    hardware: Hardware
    collector: Collector
    evaluator: Evaluator


def agent_class(base: type[Agent], source: ConfigSource) -> type[Agent]:
    """The subclass of `base` that the config names in `agent:`, or else `base`."""
    config = load_config(source)
    if config.agent is None:
        return base
    with config.origin.locating():
        named = import_object(config.agent, "agent", config.python_path)
        if not (isinstance(named, type) and issubclass(named, base)):
            raise ConfigError(f"{config.agent} is not a subclass of PPO", "agent")
    return named


def assemble(
    agent: "type[PPO]", source: ConfigSource, env: EnvSource | None, eval_env: EnvSource | None
) -> Parts:
    config = load_config(source)
    with config.origin.locating(), ExitStack() as on_failure:
        check_folder_is_free(config)
        config = _record_agent(agent, config)
        options = validate(agent.Options, config.options, "options")
        config = config.model_copy(update={"options": options.model_dump(mode="json")})

        seed_everything(derive_seed(config.run.seed, Stream.NETWORK))
        envs = open_envs(config, config.env.num_envs, env)
        on_failure.callback(envs.close)
        config = _resolve(config, envs, env)
        spec = NetworkSpec(envs.observation_space, envs.action_space, config, options)
        policy = Policy(agent.network_class(spec))
        hardware = choose_hardware(
            config.run.device,
            config.run.threads,
            sum(parameter.numel() for parameter in policy.parameters()),
            config.ppo.minibatch_size,
            envs.num_envs,
        )
        policy.network.to(hardware.device)
        on_failure.pop_all()

    collector = Collector(envs, policy, config, act_on_host=hardware.act_on_host)
    eval_env = env if eval_env is None else eval_env
    # A vector env cannot be cloned, so without another one the evaluations borrow it.
    borrowed = eval_env is env and isinstance(env, VectorEnv)
    evaluator = Evaluator(policy, config, eval_env, collector.interrupt if borrowed else None)
    return Parts(config, options, policy, hardware, collector, evaluator)


def _record_agent(agent: "type[PPO]", config: Config) -> Config:
    """Name the subclass in the config, so that the saved run knows what trained it."""
    for name, base in ("network_class", ActorCritic), ("Options", Options):
        if not (isinstance(value := getattr(agent, name), type) and issubclass(value, base)):
            raise ConfigError(f"{agent.__name__}.{name} must be a subclass of {base.__name__}")
    if agent.__module__ == "ppo.trainer":
        return config
    reference, config = reference_to(agent, config)
    if config.agent not in (None, reference):
        named = import_object(config.agent or "", "agent", config.python_path)
        if named not in agent.__mro__:
            raise ConfigError(f"names {config.agent}, but the agent is a {reference}", "agent")
    return config.model_copy(update={"agent": reference})


def _resolve(config: Config, envs: Backend, source: EnvSource | None) -> Config:
    if source is not None:
        reference, located = reference_to(source, config)
        if is_importable(reference):
            config = located.replace("env", id=reference)
        else:
            config = config.replace("env", id=f"<{envs.env_name}>")
    return resolve_defaults(
        config.replace("env", num_envs=envs.num_envs),
        continuous=isinstance(envs.action_space, spaces.Box),
        normalizable=is_normalizable(envs.observation_space),
        time_limit=envs.time_limit,
    )
