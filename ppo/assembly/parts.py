"""From a config to the parts of an agent. All bad input is refused here, before a run begins."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from gymnasium.vector import VectorEnv

from ppo.assembly.footprint import check_rollout_fits
from ppo.assembly.hardware import Hardware, choose_hardware
from ppo.assembly.resolution import resolve_masks, resolve_spaces, share
from ppo.config.keys import Config, Options
from ppo.config.loading import ConfigSource, load_config
from ppo.config.policy_keys import inherit_policy, require_same_policy
from ppo.config.references import import_object, reference_to
from ppo.config.schedule_keys import as_mapping, is_trainable
from ppo.config.section import validate
from ppo.engines.choice import ACTIONS_WORTH_COMPILING, EAGER, EngineChoice, choose_engine
from ppo.engines.loop import RowLoop
from ppo.envs.making.builder import EnvSource
from ppo.envs.opening import open_envs
from ppo.errors import ConfigError, blaming
from ppo.evaluation.evaluator import Evaluator
from ppo.policy.loading import load_weights
from ppo.policy.network import ActorCritic
from ppo.policy.policy import Policy
from ppo.policy.spec import NetworkSpec
from ppo.records.checkpoints import load_checkpoint
from ppo.records.run_folder import check_folder_is_free
from ppo.rollout.collector import Collector, first_seed
from ppo.subclassing.modules import is_plain
from ppo.system.ranks import TEAM
from ppo.system.seeding import Stream, derive_seed, seed_everything

if TYPE_CHECKING:
    from ppo.trainer import PPO

Agent = TypeVar("Agent", bound="PPO")


@dataclass
class Parts:
    config: Config  # resolved
    options: Any
    policy: Policy
    hardware: Hardware
    engine: EngineChoice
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
        TEAM.join()
        if TEAM.leads:
            check_folder_is_free(config)
        config = _record_agent(agent, config)
        options = validate(agent.Options, config.options, "options")
        config = config.model_copy(update={"options": options.model_dump(mode="json")})

        config, parent = _with_parent(config)
        check_rollout_fits(config)

        seed_everything(derive_seed(config.run.seed, Stream.ENVS))
        count = share(config.env.num_envs, "env.num_envs")
        envs = open_envs(config, count, env, first_env=TEAM.rank * count)
        on_failure.callback(envs.close)
        config = resolve_spaces(config, envs, env)
        # Only a reset shows where the masks are. These episodes are the first of the training.
        observations = envs.reset(first_seed(config, envs))
        config = resolve_masks(config, envs)
        seed_everything(derive_seed(config.run.seed, Stream.NETWORK))
        spec = NetworkSpec(envs.observation_space, envs.action_space, config, options)
        check_rollout_fits(config, spec)
        policy = _build_policy(agent, spec, parent)
        work = policy.network.multiply_adds()
        hardware = choose_hardware(config, work, envs.device, envs.parallel)
        check_rollout_fits(config, spec, hardware.device)
        updating, acting = _choose_engines(config, hardware, work)
        policy.network.to(hardware.device)
        policy.network.in_bfloat16 = config.run.precision == "bfloat16"
        on_failure.pop_all()

    collector = Collector(envs, policy, config, hardware.acting_device, acting, first=observations)
    eval_env = env if eval_env is None else eval_env
    # A vector env cannot be cloned, so without another one the evaluations borrow it.
    borrowed = eval_env is env and isinstance(env, VectorEnv)
    evaluator = Evaluator(policy, config, eval_env, collector.interrupt if borrowed else None)
    return Parts(config, options, policy, hardware, updating, collector, evaluator)


def minibatch_engine(agent: "PPO", choice: EngineChoice) -> RowLoop:
    if choice.name != "eager" and (obstacle := agent.descent.obstacle):
        if choice.required:
            raise ConfigError(obstacle, "run.engine")
        choice = EngineChoice("eager", obstacle)
    engine = RowLoop(
        "minibatch step",
        agent.minibatch_step,
        agent.objective if agent.owned.can_change else None,
        choice,
        mode=agent.network.learning,
        settings=lambda: (agent.descent.settings(), agent.config.ppo.target_kl),
        owners=lambda: [agent, *(each for m in agent.owned.verified() for each in m.modules())],
    )
    engine.follower = acting = agent.collector.actor.engine
    if choice.name == "eager" and agent.owned.can_change:
        acting.program.probe = acting.program.step  # no other engine is watching the network
    return engine


def _with_parent(config: Config) -> tuple[Config, dict[str, Any] | None]:
    """The checkpoint that `run.init_from` names, and the config with what it inherits from it."""
    if config.run.init_from is None or config.origin.resuming:
        return config, None
    with blaming("run.init_from"):
        _, parent = load_checkpoint(config.run.init_from, "last")
    config = config.replace("run", init_from=str(Path(config.run.init_from).expanduser().resolve()))
    return inherit_policy(config, load_config(parent["config"])), parent


def _build_policy(agent: "type[PPO]", spec: NetworkSpec, parent: dict[str, Any] | None) -> Policy:
    try:
        policy = Policy(agent.network_class(spec))
    except RuntimeError as error:
        if "allocate" not in str(error) and "overflow" not in str(error):
            raise
        raise ConfigError(f"is too large for this machine's memory: {error}", "network") from None
    if parent is not None:
        require_same_policy(spec.config, load_config(parent["config"]))
        with blaming("run.init_from"):
            load_weights(policy, parent)
        if (std := spec.config.ppo.std) is not None and not is_trainable(std):
            policy.network.set_std(torch.tensor(as_mapping(std).initial_value))
    return policy


def _choose_engines(
    config: Config, hardware: Hardware, work: int
) -> tuple[EngineChoice, EngineChoice]:
    """For the minibatch step and for the acting step."""
    run, ppo = config.run, config.ppo
    minibatches = config.iterations * ppo.epochs * -(-config.rollout_size // ppo.minibatch_size)
    updating = choose_engine(
        run.engine,
        hardware.device,
        run.precision,
        calls=minibatches,
        work=work * ppo.minibatch_size,
    )
    # A CPU copy of the network is new in every iteration.
    if hardware.acting_device != hardware.device:
        return updating, EAGER
    acting = choose_engine(
        run.engine,
        hardware.device,
        run.precision,
        calls=config.iterations * ppo.rollout_steps,
        work=work * config.env.num_envs,
        worth_compiling=ACTIONS_WORTH_COMPILING,
    )
    return updating, acting


def _record_agent(agent: "type[PPO]", config: Config) -> Config:
    """Name the subclass in the config, so that the saved run knows what trained it."""
    for name, base in ("network_class", ActorCritic), ("Options", Options):
        if not (isinstance(value := getattr(agent, name), type) and issubclass(value, base)):
            raise ConfigError(f"{agent.__name__}.{name} must be a subclass of {base.__name__}")
    if is_plain(agent):
        return config
    own_estimate = {agent.compute_advantages.__module__, agent.estimate.__module__} != {
        "ppo.trainer"
    }
    if own_estimate and config.ppo.recompute_advantages is None:  # it may count on a single call
        config = config.replace("ppo", recompute_advantages=False)
    reference, config = reference_to(agent, config)
    if config.agent not in (None, reference):
        named = import_object(config.agent or "", "agent", config.python_path)
        if named not in agent.__mro__:
            raise ConfigError(f"names {config.agent}, but the agent is a {reference}", "agent")
    return config.model_copy(update={"agent": reference})
