"""Training the further policies of a game, in step with the first.

Each has an instance of the agent's class to itself, so a subclass's losses, hooks and attributes
work for it as they do for one policy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol

from ppo.assembly.parts import Parts
from ppo.config.keys import Config
from ppo.config.loading import load_config
from ppo.errors import warn
from ppo.policy.loading import saved_policies
from ppo.records.logbook import Logbook
from ppo.records.loggable import as_numbers
from ppo.rollout.buffer import Rollout
from ppo.session.checkup import Checkup
from ppo.session.saved_part import Entries, Resumption, SavedPart
from ppo.session.saved_parts import fellow_parts
from ppo.subclassing.attributes import AgentAttributes
from ppo.update.learner import Learner
from ppo.update.rollbacks import retry_on_nan

Metrics = dict[str, float]


class Algorithm(Protocol):
    """The members of `PPO` that an iteration uses."""

    config: Config

    def collect(self) -> Rollout: ...
    def estimate(self, rollout: Rollout) -> None: ...
    def update(self, rollout: Rollout) -> Metrics: ...
    def step_schedules(self, metrics: Metrics) -> None: ...
    def on_iteration_start(self) -> None: ...
    def on_iteration_end(self, metrics: Metrics) -> None: ...
    def on_train_end(self) -> None: ...


@dataclass
class Trainee:
    """One policy that is ready to train."""

    agent: Algorithm
    parts: Parts
    learner: Learner
    attributes: AgentAttributes


def learning_metrics(parts: Parts, learner: Learner, rollout: Rollout) -> Metrics:
    """Return a policy's rates, schedules and critics, and note its rewards' scales."""
    parts.policy.reward_scales = parts.critics.scales()
    metrics = learner.learning_rates.metrics() | parts.scheduled.metrics()
    if rollout.agents and not rollout.valid.any():
        metrics["update/approx_kl"] = 0.0  # no agent had a turn, and yet the schedules go on
    return metrics | parts.critics.metrics(rollout)


def _warn_of_shared_weights(first: Trainee, other: Trainee) -> None:
    ours, theirs = (each.learner.modules.named_parameters() for each in (first, other))
    learning = {weight for weight in theirs.values() if weight.requires_grad}
    if name := next((name for name, weight in ours.items() if weight in learning), None):
        warn(
            f"self.{name} is one weight in the agents of {first.parts.policy.player} and "
            f"{other.parts.policy.player}, whose optimizers then disturb each other. Build the "
            "module in the constructor, or copy it there."
        )


class _Fellow:
    """Takes one further policy through the steps of `PPO.train`."""

    def __init__(self, trainee: Trainee) -> None:
        self.agent, self.parts, self._learner = trainee.agent, trainee.parts, trainee.learner
        self.name, self.checkup = str(self.parts.policy.player), Checkup(self.parts)
        self.saved = [self.checkup, *fellow_parts(self.parts, self._learner, trainee.attributes)]
        self.metrics: Metrics = {}

    def learn(self) -> None:
        agent, parts, rates = self.agent, self.parts, self._learner.learning_rates
        rollout = agent.collect()
        agent.estimate(rollout)
        self.metrics = retry_on_nan(agent.update, rollout, rates, agent.config.ppo, parts.progress)
        parts.progress.iteration += 1
        self.metrics |= learning_metrics(parts, self._learner, rollout)
        self.metrics |= self.checkup.measure(rollout)


class Fellows(SavedPart):
    """The policies of a run beside the `first`. With none, it does nothing."""

    def __init__(self, first: Trainee, others: Sequence[Trainee]) -> None:
        self._first, self._fellows = first.parts, [_Fellow(other) for other in others]
        self._saved_configs: list[Config] = []
        for other in others:
            _warn_of_shared_weights(first, other)
            for name in sorted(first.attributes.set_by_script - other.attributes.set_by_script):
                warn(
                    f"agent.{name} was set for the policy {first.parts.policy.player} alone, and "
                    f"not for {other.parts.policy.player}. Set it in the constructor, or on each "
                    "of agent.players.values()."
                )

    @property
    def checkups(self) -> list[Checkup]:
        return [fellow.checkup for fellow in self._fellows]

    def open(self, logbook: Logbook) -> None:
        for fellow in self._fellows:
            fellow.parts.run_log.open(logbook)

    def close(self) -> None:
        for fellow in self._fellows:
            fellow.parts.run_log.close()

    def start_iteration(self) -> None:
        for fellow in self._fellows:
            fellow.parts.run_log.begin_row()
            fellow.agent.on_iteration_start()

    def learn(self) -> None:
        """Update each policy on its rollout, which the first policy's `collect` has played."""
        for fellow in self._fellows:
            fellow.learn()

    def step_schedules(self, common: Metrics) -> None:
        """Advance each policy's schedules. `common` holds the metrics of the whole run."""
        for fellow in self._fellows:
            fellow.metrics |= common
            fellow.agent.step_schedules(fellow.metrics)

    def end_iteration(self, first: Metrics, common: Metrics, logbook: Logbook) -> Metrics:
        """Run the hooks and the checkups, and return the iteration's row of metrics.

        `first` holds the first policy's, which include those that are `common` to the run. Each
        policy's own go under players/<name>/, and their mean under the plain tag.
        """
        if not self._fellows:
            return first
        by_player = {str(self._first.policy.player): first}
        for fellow in self._fellows:
            metrics = fellow.metrics | common
            fellow.agent.on_iteration_end(metrics)
            by_player[fellow.name] = as_numbers(metrics | fellow.parts.run_log.take_row())
            fellow.checkup.examine(by_player[fellow.name], logbook)
            self._first.progress.stopping |= fellow.parts.progress.stopping
        row = {tag: value for tag, value in first.items() if tag in common}
        for tag in dict.fromkeys(tag for own in by_player.values() for tag in own):
            if tag not in common:
                values = {name: own[tag] for name, own in by_player.items() if tag in own}
                row[tag] = fmean(values.values())
                row |= {f"players/{name}/{tag}": value for name, value in values.items()}
        return row

    def end_training(self) -> None:
        for fellow in self._fellows:
            fellow.agent.on_train_end()

    def note_saved_configs(self, checkpoint: dict[str, Any]) -> None:
        """Read what each policy was trained with so far, before `restore`."""
        self._saved_configs = [load_config(e["config"]) for e in saved_policies(checkpoint)[1:]]

    def save(self, mid_iteration: bool) -> Entries:
        states = [
            {key: x for part in fellow.saved for key, x in part.save(mid_iteration).items()}
            for fellow in self._fellows
        ]
        return {"fellows": states} if states else {}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        reasons = []
        saved: list[Mapping[str, Any]] = state.get("fellows", [])
        for fellow, own, before in zip(self._fellows, saved, self._saved_configs, strict=True):
            circumstances = Resumption(
                before, fellow.parts.config, resumption.steps, same_ranks=True
            )
            entries = {"random": state["random"], **own}  # the global generators are the run's
            for part in fellow.saved:
                reasons += part.restore(entries, circumstances)
        return reasons
