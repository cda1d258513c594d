"""The parts of the training state that a checkpoint holds, and the table that lists them."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from ppo.assembly.hardware import Hardware
from ppo.assembly.parts import Parts
from ppo.engines.engine import Engine
from ppo.envs.backend import NotRestorable
from ppo.optim.learning_rate import LearningRates
from ppo.optim.scheduled_values import ScheduledValues
from ppo.policy.network import ActorCritic
from ppo.policy.normalizers import RewardScaler
from ppo.records.serialization import from_plain, to_plain
from ppo.rollout.base_collector import BaseCollector
from ppo.rollout.critics import Critics
from ppo.rollout.horizon import Horizon
from ppo.seats.collector import GameCollector
from ppo.session.saved_changes import SavedEnvChanges
from ppo.session.saved_part import Entries, Resumption, SavedPart
from ppo.subclassing.attributes import AgentAttributes
from ppo.subclassing.modules import AgentModules
from ppo.system.own_randomness import OwnRandomness
from ppo.system.seeding import random_states, set_random_states
from ppo.update.learner import Learner
from ppo.update.progress import Progress


def saved_parts(parts: Parts, learner: Learner, attributes: AgentAttributes) -> list[SavedPart]:
    """List all that is saved beside the policy, in the order in which it is restored."""
    return [
        *_learning_state(parts, learner, attributes),
        SavedEnvChanges(parts.training_envs, attributes.names),
        SavedSnapshots(parts.collector),
        SavedEnvs(parts.collector, parts.reward_scaler, parts.critics),
        *_engine_state(parts, learner),
        SavedRandomStates(),  # last, since restoring the others may draw numbers
    ]


def fellow_parts(parts: Parts, learner: Learner, attributes: AgentAttributes) -> list[SavedPart]:
    """List what a further policy of a game saves. The envs are saved with the first."""
    return [
        *_learning_state(parts, learner, attributes),
        SavedRunningReturns([parts.reward_scaler, *parts.critics.scalers.values()]),
        *_engine_state(parts, learner),
    ]


def _learning_state(parts: Parts, learner: Learner, attributes: AgentAttributes) -> list[SavedPart]:
    return [
        SavedProgress(parts.progress),
        SavedRewardMoments(parts.reward_scaler, parts.critics),
        SavedHorizon(parts.horizon, parts.critics),
        SavedModules(learner.modules),
        SavedOptimizer(learner.gradient_step.optimizer, learner.learning_rates, learner.modules),
        SavedSchedules(parts.scheduled, parts.policy.network),
        SavedAttributes(attributes, learner.modules),
    ]


def _engine_state(parts: Parts, learner: Learner) -> list[SavedPart]:
    engines = [learner.engine, parts.source.actor.engine]
    return [
        SavedFallbacks([*engines, *parts.minor_engines]),
        SavedArithmetic(parts.hardware, engines),
        SavedOwnRandomness(parts.randomness),
    ]


@dataclass
class SavedProgress(SavedPart):
    progress: Progress

    def save(self, mid_iteration: bool) -> Entries:
        names = ("steps", "iteration", "stopping", "rollbacks")
        return {name: getattr(self.progress, name) for name in names}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        # `steps` and `iteration` were set when the run was opened. A new goal lifts a stop.
        before, now = (
            (config.ppo.total_steps, config.eval.target_return)
            for config in (resumption.before, resumption.config)
        )
        self.progress.stopping = before == now and state["stopping"]
        self.progress.rollbacks = state["rollbacks"]
        return []


@dataclass
class SavedRewardMoments(SavedPart):
    scaler: RewardScaler
    critics: Critics

    def save(self, mid_iteration: bool) -> Entries:
        others = {name: each.moments.state_dict() for name, each in self.critics.scalers.items()}
        return {"reward_moments": self.scaler.moments.state_dict(), "critic_moments": others}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        for name, scaler in self.critics.scalers.items():
            scaler.moments.load_state_dict(state["critic_moments"][name])
        if not state["reward_moments"]:
            return ["the checkpoint does not hold the rewards' scale"]
        self.scaler.moments.load_state_dict(state["reward_moments"])
        return []


@dataclass
class SavedHorizon(SavedPart):
    horizon: Horizon
    critics: Critics

    def save(self, mid_iteration: bool) -> Entries:
        return {"horizon": self.horizon.state_dict()}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        self.horizon.load_state_dict(state["horizon"])
        self.critics.follow(*self.horizon.discounts(resumption.config.ppo))
        return []


@dataclass
class SavedModules(SavedPart):
    modules: AgentModules

    def save(self, mid_iteration: bool) -> Entries:
        return {"modules": self.modules.state_dict()}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        left_out = self.modules.load_state_dict(state["modules"])
        return [f"self.{name} learns, but is left out of checkpoints" for name in left_out]


@dataclass
class SavedOptimizer(SavedPart):
    """The optimizer with its rates, and which weights it holds, since thawed ones join it later."""

    optimizer: Optimizer
    learning_rates: LearningRates
    modules: AgentModules

    def save(self, mid_iteration: bool) -> Entries:
        names = {parameter: name for name, parameter in self.modules.named_parameters().items()}
        groups = self.optimizer.param_groups
        return {
            "optimizer": self.optimizer.state_dict(),
            "optimized": [[names.get(weight) for weight in group["params"]] for group in groups],
            "keeps_old_optimizer": self.modules.keeps_old_optimizer,
            "learning_rates": self.learning_rates.state_dict(),
        }

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        saved, names = state["optimizer"], state["optimized"]
        if names is not None and len(names) == len(self.optimizer.param_groups):
            self._restore_order(names)
            saved = self._with_new_weights(saved)
        position = resumption.schedule_position
        self.learning_rates.load(saved, state["learning_rates"], resumption.before, position)
        return []

    def _restore_order(self, names: list[list[str | None]]) -> None:
        """Begin each group with the weights that it held when it was saved, in their order."""
        by_name: dict[Any, torch.Tensor] = self.modules.named_parameters()
        for group, saved_names in zip(self.optimizer.param_groups, names, strict=True):
            if all(name in by_name for name in saved_names):
                saved = [by_name[name] for name in saved_names]
                group["params"][:] = dict.fromkeys([*saved, *group["params"]])

    def _with_new_weights(self, saved: Entries) -> Entries:
        """Return the optimizer's saved state, with any further weights listed as having none."""
        unused = itertools.count(sum(len(group["params"]) for group in saved["param_groups"]))
        groups = []
        for old, group in zip(saved["param_groups"], self.optimizer.param_groups, strict=True):
            added = [next(unused) for _ in group["params"][len(old["params"]) :]]
            groups.append(old | {"params": [*old["params"], *added]})
        return saved | {"param_groups": groups}


@dataclass
class SavedSchedules(SavedPart):
    scheduled: ScheduledValues
    network: ActorCritic

    def save(self, mid_iteration: bool) -> Entries:
        return {"schedules": self.scheduled.state_dict()}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        position = resumption.schedule_position
        self.scheduled.load_state_dict(state["schedules"], position)
        new_std = resumption.config.ppo.std != resumption.before.ppo.std
        if "std" in self.scheduled and (position > 0 or new_std):
            self.network.set_std(self.scheduled["std"])
        return []


@dataclass
class SavedAttributes(SavedPart):
    attributes: AgentAttributes
    modules: AgentModules
    per_rank = True

    def save(self, mid_iteration: bool) -> Entries:
        return {"attributes": self.attributes.state_dict(self.modules.adopted)}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        before, now = (
            config.model_dump(exclude={"run", "python_path"})
            for config in (resumption.before, resumption.config)
        )
        return self.attributes.load_state_dict(state["attributes"], same_config=before == now)


@dataclass
class SavedEnvs(SavedPart):
    """The episodes under way, and the discounted return of each, which scales the rewards."""

    collector: BaseCollector
    scaler: RewardScaler
    critics: Critics
    per_rank = True

    def save(self, mid_iteration: bool) -> Entries:
        collector = to_plain(self.collector.state_dict(episodes=not mid_iteration))
        others = {name: scaler.returns for name, scaler in self.critics.scalers.items()}
        return {"collector": collector, "returns": self.scaler.returns, "critic_returns": others}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        problem = self._restore_episodes(state, resumption)
        if problem is None:
            if state["returns"] is not None:
                self.scaler.returns.copy_(state["returns"])
            for name, scaler in self.critics.scalers.items():
                scaler.returns.copy_(state["critic_returns"][name])
            doubt = self.collector.envs.doubt
            return [doubt] if doubt and resumption.steps > 0 else []
        self.collector.interrupt(resumption.steps)
        return [f"{problem}, so new episodes begin"]

    def _restore_episodes(self, state: Entries, resumption: Resumption) -> str | None:
        """Bring the envs back to where they were, or return why they are not."""
        inexact: str | None = state["inexact"]
        same_count = resumption.config.env.num_envs == resumption.before.env.num_envs
        if not (same_count and resumption.same_ranks):
            return inexact or "env.num_envs has changed, or the number of ranks"
        try:
            if state["collector"] is not None:
                self.collector.load_state_dict(from_plain(state["collector"]))
        except NotRestorable as error:
            return str(error)
        return inexact


@dataclass
class SavedRunningReturns(SavedPart):
    """The discounted return of each episode under way, for a policy whose envs another saves."""

    scalers: list[RewardScaler]

    def save(self, mid_iteration: bool) -> Entries:
        return {"running_returns": [scaler.returns for scaler in self.scalers]}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        for scaler, saved in zip(self.scalers, state["running_returns"], strict=True):
            if saved.shape == scaler.returns.shape:  # or else there are other seats, and new games
                scaler.returns.copy_(saved)
        return []


class SavedSnapshots(SavedPart):
    """The pool of self-play. It is restored before the games, in which some snapshots play."""

    def __init__(self, collector: BaseCollector) -> None:
        self._self_play = collector.self_play if isinstance(collector, GameCollector) else None

    def save(self, mid_iteration: bool) -> Entries:
        return {} if self._self_play is None else {"self_play": self._self_play.pool_state()}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        if self._self_play is not None and "self_play" in state:
            self._self_play.load_pool(state["self_play"])
        return []


@dataclass
class SavedFallbacks(SavedPart):
    """Which engines have given way to the eager one, and how near the others are to doing so."""

    engines: list[Engine]
    per_rank = True

    def save(self, mid_iteration: bool) -> Entries:
        return {
            "fallbacks": [engine.fallback for engine in self.engines],
            "rebuilds": [engine.rebuilds for engine in self.engines],
        }

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        for engine, cause in zip(self.engines, state["fallbacks"], strict=False):
            if cause is not None and resumption.config.run.engine == "auto":
                engine.use_eager(cause)
        for engine, count in zip(self.engines, state["rebuilds"], strict=False):
            engine.rebuilds = count
        return []


@dataclass
class SavedArithmetic(SavedPart):
    """What decides how numbers are rounded. The engines are restored; the rest is compared."""

    hardware: Hardware
    engines: list[Engine]  # of the minibatch step and the acting step

    def save(self, mid_iteration: bool) -> Entries:
        arithmetic = {
            "device": self.hardware.device.type,
            "engine": "/".join(dict.fromkeys(engine.name for engine in self.engines)),
            "thread count": f"{self.hardware.threads}/{self.hardware.acting_threads}",
            "torch version": str(torch.__version__),
            "CPU": torch.backends.cpu.get_cpu_capability(),
        }
        if self.hardware.gpu_name is not None:
            arithmetic["GPU"] = self.hardware.gpu_name
        return {"arithmetic": arithmetic}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        before, config = resumption.before, resumption.config
        is_same_run = resumption.steps > 0 and before.ppo.total_steps == config.ppo.total_steps
        if is_same_run and before.run.engine == config.run.engine == "auto":
            self._keep_engines(state["arithmetic"]["engine"].split("/"))
        now = self.save(mid_iteration=False)["arithmetic"]
        return [
            f"the {name} was {was} and is now {now[name]}, which rounds differently"
            for name, was in state["arithmetic"].items()
            if now.get(name, was) != was and resumption.steps > 0
        ]

    def _keep_engines(self, names: list[str]) -> None:
        """Go on with the run's engines, also where `auto` would now start with a faster one."""
        updating, acting = self.engines
        updating.resume_on(names[0])
        acting.resume_on(names[-1])


@dataclass
class SavedOwnRandomness(SavedPart):
    """The stream that samples the actions and orders the minibatches."""

    randomness: OwnRandomness
    per_rank = True

    def save(self, mid_iteration: bool) -> Entries:
        return {"own_random": self.randomness.state_dict()}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        if state["random"] is not None:  # or else this rank is new, and keeps its own seed
            self.randomness.load_state_dict(state["own_random"])
        return []


class SavedRandomStates(SavedPart):
    per_rank = True

    def save(self, mid_iteration: bool) -> Entries:
        return {"random": to_plain(random_states())}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        if state["random"] is not None:
            set_random_states(from_plain(state["random"]))
        return []
