"""Watching a run's statistics for signs that it is not learning."""

import dataclasses
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from ppo.assembly.parts import Parts
from ppo.diagnostics.findings import Evidence, new_findings
from ppo.diagnostics.gauges import ActionBounds, ConstantFeatures, most_clipped, most_saturated
from ppo.diagnostics.history import History, Series
from ppo.errors import warn
from ppo.records.logbook import Logbook
from ppo.records.serialization import from_plain, to_plain
from ppo.rollout.advantages import transitions_only
from ppo.rollout.buffer import Rollout
from ppo.session.saved_part import Entries, Resumption, SavedPart

_CONSTANT = "diagnostics/constant_features"
_FIRST_BLOCKS, _LATER_STRIDE = 16, 4


class Checkup(SavedPart):
    """Examines each iteration, and reports each finding once. Every rank calls every method."""

    def __init__(self, parts: Parts) -> None:
        self._config, self._ranks, self._progress = parts.config, parts.ranks, parts.progress
        self._time_limit, self._decode = parts.collector.envs.time_limit, parts.policy.decode
        self._critics, self._scores = parts.critics, parts.collector.scores
        spec = parts.policy.network.spec
        spaces = spec.preprocessor.layout.parts
        self._spaces = {name: spaces[name] for name in spec.parts_seen_by("policy")}
        self._normalized = [name for name in spec.normalized_parts if name in self._spaces]
        only_approach = parts.config.ppo.distribution != "gaussian"
        self._bounds = ActionBounds(self._decode.layout.parts, only_approach)
        self._constant = ConstantFeatures(self._spaces)
        self._features: dict[str, str] = {}  # the worst feature of each gauge, by its tag
        self._history = History(from_scratch=not parts.config.starts_trained)
        self._findings: list[dict[str, Any]] = []
        self._player = parts.policy.player

    def measure(self, rollout: Rollout) -> dict[str, float]:
        """Return further metrics of the iteration's rollout, over all ranks."""
        spread = 0.0
        for stream in rollout.rewards, *self._critics.weighted_rewards(rollout):
            if len(rewards := transitions_only(stream, rollout.valid)):
                spread = max(spread, float(rewards.max() - rewards.min()))
        gauges = self._read_gauges(rollout) if self._gauges_are_due() else {}
        local = spread, gauges, self._constant.ranges_in(rollout.observations)
        spreads, all_gauges, all_ranges = zip(*self._ranks.gather(local), strict=True)
        for ranges in all_ranges:
            self._constant.widen(ranges)
        metrics = {tag: fmean(each[tag] for each in all_gauges) for tag in gauges}
        metrics["diagnostics/reward_spread"] = max(spreads)
        metrics[_CONSTANT] = self._constant.count()
        return metrics

    def examine(self, metrics: Mapping[str, float], logbook: Logbook) -> None:
        """Take all metrics of an iteration, and report what they newly show."""
        if self._history.add(metrics, self._progress.steps):
            self._report(logbook, is_over=False)

    def conclude(self, logbook: Logbook) -> None:
        """Make the findings that only the end of a run can show."""
        self._report(logbook, is_over=True)

    def warn_of_unseen_info_keys(self, is_over: bool) -> None:
        """Name the keys that no `info` has held: a critic's early, and all at the run's end."""
        unseen, steps = self._scores.unseen_info_keys, "whole run" if is_over else "first rollout"
        for name, key in self._config.critic_info_keys.items():
            if key in unseen and self._ranks.leads:
                warn(
                    f"ppo.critics.{name}.info_key is {key!r}, but no step of the {steps} had that "
                    "in its info. A step without it counts as 0."
                )
        if is_over:
            for key in sorted(unseen.intersection(self._config.env.info_keys)):
                warn(f"env.info_keys names {key!r}, but no step's info held it.")

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The name, step and message of each finding so far."""
        return self._findings

    def save(self, mid_iteration: bool) -> Entries:
        state = {
            "history": dataclasses.asdict(self._history),
            "findings": self._findings,
            "watched": self._constant.watched,
            "ranges": self._constant.ranges,
        }
        return {"checkup": to_plain(state)}

    def restore(self, state: Entries, resumption: Resumption) -> list[str]:
        steps = resumption.steps
        saved = from_plain(state["checkup"])  # None, if the run is older than the findings
        self._findings = saved["findings"] if saved else []
        if saved is None or resumption.before.env.identity != resumption.config.env.identity:
            from_scratch = self._history.from_scratch and steps == 0
            self._history = History({}, from_scratch, began=steps, step=steps, block_began=steps)
            return []
        series = {tag: Series(**fields) for tag, fields in saved["history"]["series"].items()}
        self._history = History(**saved["history"] | {"series": series})
        self._constant.watched, self._constant.ranges = saved["watched"], saved["ranges"]
        return []

    def _gauges_are_due(self) -> bool:
        """Whether to read the gauges: once a block at first, and then seldom, to save time."""
        history = self._history
        if not history.completes_block(self._progress.steps):
            return False
        return history.blocks < _FIRST_BLOCKS or history.blocks % _LATER_STRIDE == 0

    def _read_gauges(self, rollout: Rollout) -> dict[str, float]:
        gauges = {}
        if (share := self._bounds.share(rollout.actions, self._decode)) is not None:
            gauges["policy/actions_on_bounds"] = share
        clip = self._config.ppo.observation_clip
        features = {
            "diagnostics/clipped_share": most_clipped(rollout.states, self._normalized, clip),
            "diagnostics/saturated_share": most_saturated(rollout.observations, self._spaces),
        }
        for tag, found in features.items():
            if found is not None:
                gauges[tag], self._features[tag] = found
        return gauges

    def _report(self, logbook: Logbook, is_over: bool) -> None:
        features = self._features | {_CONSTANT: self._constant.describe()}
        seen = Evidence(self._history, self._config, is_over, self._time_limit, features)
        found = new_findings(seen, known=[finding["name"] for finding in self._findings])
        step = self._progress.steps
        for name, message in found.items():
            tag = f"findings/{name}"
            if self._player is not None:
                tag, message = f"players/{self._player}/{tag}", f"For {self._player}: {message}"
            self._findings.append({"name": name, "step": step, "message": message})
            logbook.write_text(tag, message, step)
            if self._ranks.leads:
                warn(message)
