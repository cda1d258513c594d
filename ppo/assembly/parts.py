"""From a config to the parts of an agent. All bad input is refused here, before a run begins."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ppo.assembly.agent_spec import AgentSpec, check_critics_are_fed, fit_to_agent, record_agent
from ppo.assembly.engine_choices import choose_engines
from ppo.assembly.evaluating import build_evaluator, check_eval_source
from ppo.assembly.first_look import take_first_look
from ppo.assembly.footprint import check_rollout_fits
from ppo.assembly.gpus import claim_gpu, require_own_gpus
from ppo.assembly.hardware import Hardware, choose_hardware
from ppo.assembly.parent import Parent, inherit_weights, is_new_env, read_parent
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
from ppo.envs.making.builder import EnvSource
from ppo.envs.opening import open_envs
from ppo.errors import ConfigError
from ppo.evaluation.evaluator import Evaluator
from ppo.evaluation.recorded_player import RecordedPlayer
from ppo.optim.scheduled_values import ScheduledValues
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import RewardScaler
from ppo.policy.policy import Policy
from ppo.policy.spec import NetworkSpec
from ppo.pretraining.demonstrations import Demonstrations, load_demonstrations
from ppo.records.run_folder import check_folder_is_free
from ppo.records.run_log import RunLog
from ppo.records.trackers.choosing import Tracker, choose_trackers
from ppo.rollout.collector import Collector, first_seed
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
    """Everything that an agent has before it builds its optimizer."""

    config: Config  # with every key settled
    options: Any
    policy: Policy
    hardware: Hardware
    engine_choice: EngineChoice  # for the minibatch step
    collector: Collector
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
            config = resolve_spaces(config, envs, ranks, new_env)
            # Only a reset shows where the masks are. These episodes are the first of the training.
            observations = envs.reset(first_seed(config, envs, ranks.rank))
        config = resolve_masks(config, envs)

        seed_everything(derive_seed(config.run.seed, Stream.NETWORK))
        spec = NetworkSpec(envs.observation_space, envs.action_space, config, options)
        check_rollout_fits(config, ranks.size, spec)
        policy = _build_policy(agent.network_class, spec, parent)
        take_first_look(policy, observations)
        demonstrations = None if config.origin.resuming else load_demonstrations(policy)
        work = policy.network.multiply_adds()
        is_stock = agent.subclass is None and not policy.network.has_own_code
        hardware = choose_hardware(config, work, envs.device, envs.parallel, is_stock)
        require_own_gpus(hardware.device, ranks)
        check_rollout_fits(config, ranks.size, spec, hardware)
        engines = choose_engines(config, hardware, work, ranks.size)
        policy.network.to(hardware.device)
        policy.network.in_bfloat16 = config.run.precision == "bfloat16"

        seed = derive_seed(config.run.seed, Stream.TRAINING) + ranks.rank
        randomness = OwnRandomness(seed, hardware.device)
        collector = Collector(
            envs,
            policy,
            config,
            hardware.acting_device,
            engines.acting,
            first=observations,
            ranks=ranks,
            randomness=randomness,
            waits=waits,
        )
        evaluator = build_evaluator(collector, env, eval_env, waits)
        evaluator.recorded_player = RecordedPlayer(policy, engines.validating)
        training_envs = TrainingEnvs(envs, collector.forget_first_reset, config.origin.warn_once)
        any_scale = not config.network.is_first_revision
        reward_scaler = RewardScaler(envs.num_envs, config.ppo.gamma, ranks, any_scale)
        reward_scaler.to(hardware.device)
        scheduled, progress = ScheduledValues(config, options, hardware.device), Progress()
        parts = Parts(
            config=config,
            options=options,
            policy=policy,
            hardware=hardware,
            engine_choice=engines.updating,
            collector=collector,
            scorer=Scorer(policy.network, engines.scoring),
            evaluator=evaluator,
            reward_scaler=reward_scaler,
            scheduled=scheduled,
            critics=Critics(config.ppo, reward_scaler, scheduled, ranks),
            horizon=Horizon(config.ppo),
            training_envs=training_envs,
            env_schedules=EnvSchedules(config, training_envs),
            run_log=RunLog(lambda: progress.steps),
            ranks=ranks,
            randomness=randomness,
            waits=waits,
            progress=progress,
            new_env=new_env,
            trackers=trackers,
            demonstrations=demonstrations,
        )
        parts.env_schedules.apply(0)  # now, so that an attribute that the env lacks is refused
        on_failure.pop_all()
    return parts


def _build_policy(
    network_class: type[ActorCritic], spec: NetworkSpec, parent: Parent | None
) -> Policy:
    try:
        policy = Policy(network_class(spec))
    except RuntimeError as error:
        if "allocate" not in str(error) and "overflow" not in str(error):
            raise
        raise ConfigError(f"is too large for this machine's memory: {error}", "network") from None
    if parent is not None:
        inherit_weights(policy, parent)
    return policy
