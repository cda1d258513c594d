"""Everything around the algorithm: when to evaluate, log and save; how a run starts and ends."""

import shlex
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import torch

from ppo.config.keys import Config
from ppo.diagnostics.markov_image import draw_inputs
from ppo.errors import NonFiniteError, PPOError, WriteError, warn
from ppo.evaluation.evaluator import Evaluation
from ppo.evaluation.video import record_clip
from ppo.policy.loading import policy_to_data
from ppo.records.checkpoints import (
    checkpoint_path,
)
from ppo.records.gif import Clip
from ppo.records.logbook import Logbook, SilentLogbook
from ppo.records.run_folder import RunFolder
from ppo.records.sinks.terminal import ProgressDisplay
from ppo.session import summary
from ppo.session.checkpointer import TrainingState
from ppo.system.ranks import TEAM
from ppo.system.seeding import Stream, derive_seed
from ppo.system.signals import Interrupted, Signals

if TYPE_CHECKING:
    from ppo.trainer import PPO

_CLIP_SIDE = 320  # pixels


class Monitor:
    """Lives as long as one call of `train`. However that ends, it leaves a run that can go on."""

    def __init__(self, agent: "PPO") -> None:
        self.agent = agent
        self.config = agent.config
        self._display = ProgressDisplay(
            self.config.ppo.total_steps, self.config.run.verbose and TEAM.leads
        )
        self._cleanup, self._signals = ExitStack(), Signals()
        self._begun = self._finished = False
        self._saved_position: tuple[int, int] | None = None  # iterations trained and logged
        self._unlogged: dict[str, float] | None = None
        self._best: dict[str, float] | None = None
        self._warned_of_cap = False

    def __enter__(self) -> Self:
        agent = self.agent
        if agent.run_dir is not None:
            raise PPOError(
                f"This agent has already trained, in {agent.run_dir}. Make a new one, or go on "
                "with PPO.resume."
            )
        self._folder = agent.saved_run.folder if agent.saved_run else None
        self.folder = agent.run_dir = TEAM.from_leader(self._open_folder)
        self._cleanup.enter_context(self._signals.handled())
        self._cleanup.callback(agent.close)
        return self

    def begin(self) -> None:
        agent, saved = self.agent, self.agent.saved_run
        self._state = TrainingState(agent)
        checkpoint = saved.checkpoint if saved else None
        inexact = self._state.load(checkpoint, saved.config) if saved and checkpoint else []
        if inexact and TEAM.leads:
            warn(f"The resume is inexact: {'; '.join(inexact)}.")

        # Only now is the folder changed, so a resume that is refused leaves it as it was.
        training = checkpoint and checkpoint["training"]
        self._logbook = SilentLogbook(training)
        if self._folder is not None:
            self._logbook = Logbook(self._folder, self.config, training)
        self._cleanup.callback(self._logbook.close)
        self._begun, self._steps_before = True, agent.steps
        header = summary.header(agent, self.folder)
        if saved is not None:
            self._best = TEAM.from_leader(lambda: self._logbook.take_over(saved.fell_back))
        if checkpoint is not None:
            self._logbook.note_resume(agent.steps, inexact)
            header["resumed"] = f"at step {agent.steps:,}, {'inexactly' if inexact else 'exactly'}"
        self._report("running")
        self._display.start(header, agent.steps)
        if saved is None or checkpoint is None or saved.fell_back:
            self._save_last()
        if self.config.eval.every and not self._logbook.iterations:
            self._log(self._validate())
        self._iteration_started = time.monotonic()

    def measure(self, metrics: dict[str, float]) -> None:
        """Add to an update's metrics what else is known of its iteration."""
        agent = self.agent
        seconds = time.monotonic() - self._iteration_started
        metrics["speed/steps_per_second"] = (agent.steps - self._steps_before) / seconds
        metrics |= agent.learning_rates.metrics() | agent.scheduled.metrics()
        metrics |= agent.collector.take_metrics()
        collecting = metrics["speed/env_seconds"] + metrics["speed/acting_seconds"]
        metrics["speed/update_seconds"] = seconds - collecting
        metrics |= TEAM.from_leader(lambda: metrics)  # so that hooks decide alike
        self._unlogged = dict(metrics)
        # Until now there was nothing new to save, and a signal need not wait for a compiler.
        self._signals.deferring = True

    def evaluate_if_due(self, metrics: dict[str, float]) -> None:
        agent = self.agent
        last, due = agent.steps >= self.config.ppo.total_steps, self._passed(self.config.eval.every)
        if due or last or agent.iteration == 1:
            parts = agent.policy.picture_of(agent.collector.actor.peek())
            self._logbook.show("markov_state", lambda: draw_inputs(parts), agent.steps)
        if due or (last and self.config.eval.every):
            metrics |= self._validate()
            self._unlogged = dict(metrics)

    def record(self, metrics: dict[str, float]) -> None:
        self._log(metrics)
        self._stop_if_asked()
        if self._passed(self.config.run.checkpoint_every):
            self._save_last()
            self._report("running")
        self._steps_before = self.agent.steps
        self._iteration_started = time.monotonic()

    def finish(self) -> Evaluation:
        agent = self.agent
        self._save_last()
        if self._best is None:
            self._save_best()  # nothing was compared, so the final policy is the best one known
        self._signals.deferring = False
        self._stop_if_asked()
        self._finished = True
        result = TEAM.from_leader(agent.evaluate)
        self._note_cap(result)
        scores = result.metrics("test", self.config.env.score_range)
        self._logbook.log_test(scores, agent.steps)
        self._logbook.facts["final"] = result.to_dict()
        self._display.stop()
        for key in sorted(agent.collector.scores.unseen_info_keys):
            warn(f"env.info_keys names {key!r}, but no step's info held it.")
        seconds = self._logbook.seconds
        self._display.say(f"\nTrained for {agent.steps:,} steps in {seconds:.1f} s: {self.folder}")
        self._display.say(f"Final score: {result}")
        return result

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            self._display.stop()
            if error is not None:
                TEAM.fail(error)
            if not self._begun:
                if self.agent.saved_run is None and self._folder is not None:
                    self._folder.discard()
            elif error is None:
                self._report("finished")
            else:
                self._record_failure(error)

    def _open_folder(self) -> Path:
        """First try out the evaluations, so that bad input leaves nothing behind."""
        with self.config.origin.locating():
            self.agent.evaluator.open(self.config.eval.episodes)
            if self.config.eval.video:
                self._clip(self.config.replace("eval", video_steps=1))
            self._folder = self._folder or RunFolder.create(self.config)
        self._cleanup.callback(self._folder.release)
        return self._folder.path

    def _stop_if_asked(self) -> None:
        """A signal or a `stop` that has reached one rank counts for all."""
        own = self._signals.received, self.agent._stopping
        signals, stops = zip(*TEAM.gather(own), strict=True)
        self.agent._stopping = any(stops)
        if (number := next(filter(None, signals), None)) is not None:
            self._save_last()
            raise Interrupted(number)

    def _clip(self, config: Config) -> Clip:
        seed = derive_seed(config.run.seed, Stream.VALIDATION)
        return record_clip(self.agent.policy, config, self.agent.evaluator.source, seed, _CLIP_SIDE)

    def _record_failure(self, error: BaseException) -> None:
        """Each step is tried on its own: a full disk must not hide the first error."""
        agent, interrupted = self.agent, isinstance(error, KeyboardInterrupt)
        if not interrupted:
            self._logbook.facts["error"] = f"{type(error).__name__}: {error}"
        if not isinstance(error, Interrupted | WriteError) and not self._finished:
            with suppress(PPOError):
                if self._unlogged is not None:
                    self._log(self._unlogged)
                self._save_last("the run failed in the middle of an iteration")
        with suppress(PPOError):
            self._report("interrupted" if interrupted else "failed")
        if isinstance(error, NonFiniteError):
            with suppress(PPOError):
                progress = {"run_step": agent.steps, "iteration": agent.iteration + 1}
                self._logbook.report_nan(error, progress)
        if (last := checkpoint_path(self.folder, "last")).exists():
            error.add_note(f"  last good checkpoint: {last}")
        error.add_note(
            f"  resume with:  python -m ppo.train --resume {shlex.quote(str(self.folder))}"
        )

    def _passed(self, interval: int) -> bool:
        """Whether this iteration crossed a multiple of `interval` steps."""
        return interval > 0 and self.agent.steps // interval > self._steps_before // interval

    def _validate(self) -> dict[str, float]:
        result = TEAM.from_leader(self.agent.evaluator.validate)
        if self.config.eval.video:
            self._logbook.show("eval/video", lambda: self._clip(self.config), self.agent.steps)
        self._note_cap(result)
        if self._best is None or result.mean_return >= self._best["mean_return"]:
            self._best = {"mean_return": result.mean_return, "step": self.agent.steps}
            self._save_best()
        return result.metrics("eval", self.config.env.score_range)

    def _note_cap(self, result: Evaluation) -> None:
        if result.capped_episodes and not self._warned_of_cap:
            self._warned_of_cap = True
            warn(
                f"{result.capped_episodes} of {result.episodes} evaluation episodes were cut off "
                f"after eval.max_episode_steps ({self.config.eval.max_episode_steps:,}) steps. "
                "Raise it, or set eval.random_when_stuck=true if the policy is standing still."
            )

    def _log(self, metrics: dict[str, float]) -> None:
        numbers = {}
        for tag, value in metrics.items():
            try:
                numbers[str(tag)] = float(value.detach() if torch.is_tensor(value) else value)
            except (TypeError, ValueError, RuntimeError):
                raise PPOError(f"metrics[{tag!r}] must be one number, not {value!r:.80}") from None
        self._unlogged = None
        self._logbook.log(numbers, self.agent.steps, self.agent.iteration)
        self._display.update(self.agent.steps, numbers)

    def _save_last(self, inexact: str | None = None) -> None:
        position = (self.agent.iteration, self._logbook.iterations)
        if inexact is not None or position != self._saved_position:
            self._save("last", self._state.state_dict(inexact))
            self._saved_position = position

    def _save_best(self) -> None:
        self._save("best", {"steps": self.agent.steps, "iteration": self.agent.iteration})

    def _save(self, name: str, training: dict[str, Any]) -> None:
        policy = self.agent.policy
        # If a hook has spoiled the weights, the older file is kept; their next use reports it.
        if all(parameter.isfinite().all() for parameter in policy.parameters()):
            data = policy_to_data(policy) | {"training": training | {"best": self._best}}
            self._logbook.save(name, data)

    def _report(self, status: str) -> None:
        agent = self.agent
        progress = {"steps": agent.steps, "iterations": agent.iteration, "best": self._best}
        self._logbook.report(status, progress | summary.run_facts(agent))
