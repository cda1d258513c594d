"""From a config to the parts of an agent. All bad input is refused here, before a run begins."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ppo.arrays import Array
from ppo.assembly.agent_spec import AgentSpec, check_critics_are_fed, fit_to_agent, record_agent
from ppo.assembly.building import build_policies
from ppo.assembly.collecting import build_collectors
from ppo.assembly.engine_choices import EngineChoices, choose_engines
from ppo.assembly.evaluating import build_evaluator, check_eval_source
from ppo.assembly.footprint import check_rollout_fits
from ppo.assembly.game_configs import Role, refuse_game_keys, resolve_game
from ppo.assembly.gpus import claim_gpu, require_own_gpus
from ppo.assembly.hardware import Hardware, choose_hardware
from ppo.assembly.parent import Parent, is_new_env, read_parent
from ppo.assembly.resolution import (
    name_env,
    record_eval_env,
    resolve_masks,
    resolve_num_envs,
    resolve_spaces,
    share,
)
from ppo.config.keys import Config
from ppo.config.loading import ConfigSource, load_config
from ppo.config.section import validate
from ppo.engines.choice import EngineChoice
from ppo.engines.engine import Engine
from ppo.envs.access.schedules import EnvSchedules
from ppo.envs.access.training_envs import TrainingEnvs
from ppo.envs.backend import Backend
from ppo.envs.games.lineup import lineup_of
from ppo.envs.making.builder import EnvSource
from ppo.envs.opening import open_envs
from ppo.evaluation.evaluator import Evaluator
from ppo.evaluation.recorded_player import RecordedPlayer
from ppo.optim.scheduled_values import ScheduledValues
from ppo.policy.normalizers import RewardScaler
from ppo.policy.policy import Policy
from ppo.pretraining.demonstrations import Demonstrations, load_demonstrations
from ppo.records.run_folder import check_folder_is_free
from ppo.records.run_log import RunLog
from ppo.records.trackers.choosing import Tracker, choose_trackers
from ppo.rollout.base_collector import BaseCollector, RolloutSource, first_seed
from ppo.rollout.critics import Critics
from ppo.rollout.horizon import Horizon
from ppo.rollout.scorer import Scorer
from ppo.system.own_randomness import OwnRandomness
from ppo.system.ranks import Ranks
from ppo.system.seeding import Stream, derive_seed, seed_everything
from ppo.system.torch_compat import spare_optimizers_the_compiler
from ppo.system.waiting import Waits
from ppo.update.progress import Progress


@dataclass
class Parts:
    """Everything that an agent has before it builds its optimizer.

    In a game with several policies each has its own, and they share the envs and the evaluator.
    """

    config: Config  # with every key settled
    options: Any
    policy: Policy
    hardware: Hardware
    engine_choice: EngineChoice  # for the minibatch step
    collector: BaseCollector  # plays the training envs
    source: RolloutSource  # gives this policy's rollouts; for the first policy it is the collector
    scorer: Scorer
    evaluator: Evaluator
    reward_scaler: RewardScaler
    scheduled: ScheduledValues
    critics: Critics
    horizon: Horizon
    training_envs: TrainingEnvs
    env_schedules: EnvSchedules
    run_log: RunLog
    ranks: Ranks
    randomness: OwnRandomness  # samples the actions and orders the minibatches
    waits: Waits
    progress: Progress
    new_env: bool  # the policy of `run.init_from` is not known to have been trained on this env
    trackers: list[Tracker]  # on rank 0 alone
    demonstrations: Demonstrations | None  # until they have been cloned
    agents: dict[str, Any] | None  # in a game alone: the agent that trains each policy
    fellows: list["Parts"] = field(default_factory=list)  # the first policy's has the others'

    @property
    def minor_engines(self) -> list[Engine]:
        """The engines of scoring and of validation, which are fused or else eager."""
        player = self.evaluator.recorded_player
        return [self.scorer.engine] + ([] if player is None else [player.engine])

    def close_envs(self) -> None:
        """Close the envs of training and of evaluation. A later evaluation builds new ones."""
        self.training_envs.note_closed()
        self.collector.envs.close()
        self.evaluator.close()
        self.evaluator.stop_borrowing()


def assemble(
    agent: AgentSpec,
    source: ConfigSource,
    env: EnvSource | None,
    eval_env: EnvSource | None,
    ranks: Ranks,
) -> Parts:
    """Open the envs, settle the config, and build the policy and what plays and scores it."""
    config = load_config(source)
    spare_optimizers_the_compiler()
    with config.origin.locating(), ExitStack() as on_failure:
        if ranks.leads:
            check_folder_is_free(config)
        config = record_agent(agent, config)
        if eval_env is not None:
            config = record_eval_env(config, eval_env, env)
        check_eval_source(config)
        check_critics_are_fed(agent, config)
        options = validate(agent.options_class, config.options, "options")
        config = config.model_copy(update={"options": options.model_dump(mode="json")})
        config, parent = read_parent(config)
        config = fit_to_agent(agent, config)
        check_rollout_fits(config, ranks.size)
        trackers = choose_trackers(config) if ranks.leads else []

        claim_gpu(config.run.device, ranks.size)
        seed_everything(derive_seed(config.run.seed, Stream.ENVS))
        config = resolve_num_envs(config, env, ranks.size)
        count = share(config.env.num_envs, "env.num_envs", ranks.size)
        is_shown = config.run.verbose and ranks.leads
        waits = Waits.on_stream(1, config.env.quiet) if is_shown else Waits()
        with waits.on(lambda: "waiting for the envs to start"):
            envs = open_envs(config, count, env, first_env=ranks.rank * count)
            on_failure.callback(envs.close)
            config = name_env(config, envs, env)
            new_env = is_new_env(config, parent)
            roles, observations = _settle(config, envs, ranks, parent, new_env)
        config = roles[0].config

        policies = build_policies(agent, roles, options, envs, observations, parent, ranks.size)
        demonstrations = None if config.origin.resuming else load_demonstrations(policies[0])
        hardware, engines = _place(agent, policies, envs, ranks)
        seed = derive_seed(config.run.seed, Stream.TRAINING) + ranks.rank
        streams = [OwnRandomness(seed + place, hardware.device) for place in range(len(policies))]
        collector, sources = build_collectors(
            envs, policies, hardware, engines, streams, first=observations, ranks=ranks, waits=waits
        )
        evaluator = build_evaluator(collector, env, eval_env, waits)
        if policies[0].seat is None:
            evaluator.recorded_player = RecordedPlayer(policies[0], engines[0].validating)
        training_envs = TrainingEnvs(envs, collector.forget_first_reset, config.origin.warn_once)
        common: dict[str, Any] = {
            "options": options,
            "hardware": hardware,
            "collector": collector,
            "evaluator": evaluator,
            "training_envs": training_envs,
            "env_schedules": EnvSchedules(config, training_envs),
            "ranks": ranks,
            "waits": waits,
            "new_env": new_env,
            "trackers": trackers,
            "demonstrations": demonstrations,
            "agents": None if policies[0].seat is None else {},
        }
        each_policy = zip(policies, sources, engines, streams, strict=True)
        parts, *fellows = (_parts_of(*own, common) for own in each_policy)
        parts.fellows = fellows
        parts.env_schedules.apply(0)  # now, so that an attribute that the env lacks is refused
        on_failure.pop_all()
    return parts


def _settle(
    config: Config, envs: Backend, ranks: Ranks, parent: Parent | None, new_env: bool
) -> tuple[list[Role], Array]:
    """Settle the config of each policy, and start the first episodes of the training."""
    seed = first_seed(config, envs, ranks.rank)
    if lineup_of(envs.action_space) is not None:
        return resolve_game(config, envs, ranks, parent, new_env), envs.reset(seed)
    refuse_game_keys(config)
    config = resolve_spaces(config, envs, ranks, new_env)
    observations = envs.reset(seed)  # only that shows where the masks are
    return [Role(resolve_masks(config, envs))], observations


def _place(
    agent: AgentSpec, policies: list[Policy], envs: Backend, ranks: Ranks
) -> tuple[Hardware, list[EngineChoices]]:
    """Choose the hardware, put the policies on it, and choose each one's engines."""
    works = [policy.network.multiply_adds() for policy in policies]
    is_stock = agent.subclass is None and not any(p.network.has_own_code for p in policies)
    largest = policies[works.index(max(works))].config
    hardware = choose_hardware(largest, max(works), envs.device, envs.parallel, is_stock)
    require_own_gpus(hardware.device, ranks)
    engines = []
    for policy, work in zip(policies, works, strict=True):
        check_rollout_fits(policy.config, ranks.size, policy.network.spec, hardware)
        engines.append(choose_engines(policy.config, hardware, work, ranks.size))
        policy.network.to(hardware.device)
        policy.network.in_bfloat16 = policy.config.run.precision == "bfloat16"
    return hardware, engines


def _parts_of(
    policy: Policy,
    source: RolloutSource,
    engines: EngineChoices,
    randomness: OwnRandomness,
    common: dict[str, Any],
) -> Parts:
    """Add what one policy learns with to the parts that all policies of a run have in `common`."""
    config, ranks, device = policy.config, common["ranks"], common["hardware"].device
    any_scale = not config.network.is_first_revision
    reward_scaler = RewardScaler(len(source.actor.frames), config.ppo.gamma, ranks, any_scale)
    reward_scaler.to(device)
    scheduled, progress = ScheduledValues(config, common["options"], device), Progress()
    prefix = "" if policy.player is None else f"players/{policy.player}/"
    return Parts(
        config=config,
        policy=policy,
        engine_choice=engines.updating,
        source=source,
        scorer=Scorer(policy.network, engines.scoring),
        reward_scaler=reward_scaler,
        scheduled=scheduled,
        critics=Critics(config.ppo, reward_scaler, scheduled, ranks),
        horizon=Horizon(config.ppo),
        run_log=RunLog(lambda: progress.steps, prefix),
        randomness=randomness,
        progress=progress,
        **common,
    )
