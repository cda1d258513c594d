"""Everything around the algorithm: when to evaluate, log and save; how a run starts and ends."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from ppo.assembly.parts import Parts
from ppo.diagnostics.markov_image import draw_inputs
from ppo.errors import NonFiniteError, PPOError, WriteError, warn
from ppo.evaluation.result import Evaluation
from ppo.records.checkpoints import DamagedCheckpointError, checkpoint_path, read_checkpoint
from ppo.records.logbook import Logbook
from ppo.records.loggable import as_numbers
from ppo.records.run_folder import RunFolder
from ppo.records.sinks.terminal import ProgressDisplay
from ppo.rollout.buffer import Rollout
from ppo.session import summary
from ppo.session.checkpointer import Checkpointer, state_of_rank
from ppo.session.checkup import Checkup
from ppo.session.fellows import Fellows, Trainee, learning_metrics
from ppo.session.pieces import Interludes, Pieces
from ppo.session.pretraining import pretrain
from ppo.session.resume import SavedRun
from ppo.session.saved_changes import SavedEnvChanges
from ppo.session.saved_parts import saved_parts
from ppo.session.validation import Validator
from ppo.subclassing.attributes import AgentAttributes
from ppo.system.shell import shell_word
from ppo.system.signals import Interrupted, Signals

STARTING_PATIENCE = 3.0  # seconds that the evaluation before training may take


class Session:
    """Manages an agent's calls of `train`. However one ends, it leaves a run that can be resumed.

    `saved` is the run to go on with, if any, and `close` is called at the very end. `total_steps`
    reads the agent's own config, which a subclass may replace.
    """

    def __init__(
        self,
        parts: Parts,
        saved: SavedRun | None,
        close: Callable[[], None],
        total_steps: Callable[[], int],
    ) -> None:
        self._parts, self._saved, self._close = parts, saved, close
        self._config, self._progress, self._ranks = parts.config, parts.progress, parts.ranks
        self._validator = Validator(parts.evaluator, parts.collector, parts.config, parts.ranks)
        verbose = parts.config.run.verbose and parts.ranks.leads
        self._display = ProgressDisplay(parts.config.ppo.total_steps, verbose)
        self._evaluates = parts.config.eval.source != "none"
        self._every = parts.config.eval.every if self._evaluates else 0
        self._folder = saved.folder if saved else None  # rank 0 alone holds it
        self._cleanup, self._signals = ExitStack(), Signals()
        self.pieces = Pieces(parts.progress, total_steps)
        self._interludes = Interludes()
        self._latest_saved_change = 0  # of the envs, as of the last pause
        self.has_begun = self._finished = False
        self.result: Evaluation | None = None  # of the final test
        self._state: Literal["new", "training", "paused", "closed"] = "new"
        self._can_pause = False  # whether an interrupt has waited for the end of an iteration
        self._saved_position: tuple[int, int] | None = None  # iterations trained and logged
        self._unlogged: dict[str, float] | None = None

    @contextmanager
    def training(self, steps: int | None) -> Iterator[None]:
        """Surround one call of `train`. After a piece of so many `steps`, the run stays open."""
        self._require_trainable()
        self.pieces.add(steps)
        if self._state == "new":
            self._open()
        else:
            self._unpause()
        self._state, self._can_pause = "training", False
        self._signals = Signals()
        self._signals.deferring = self.has_begun  # so that an interrupt leaves the agent usable
        with self._signals.handled(), ExitStack() as on_end:
            on_end.callback(self._end)
            try:
                yield
                self._display.stop()
                if steps is None:
                    self._report("finished")
                else:
                    self._pause()
            except BaseException as error:
                self._display.stop()
                if steps is not None and self._can_pause:
                    self.pieces.cut_short()
                    self._pause()
                else:
                    self._fail(error)
                raise
            if steps is not None:  # a signal may have come while the piece was being saved
                for signal in filter(None, self._ranks.gather(self._signals.received)):
                    raise Interrupted(signal)

    def close(self) -> None:
        """End a run that is paused, with whatever has been done to the agent since."""
        if self._state != "paused":
            return
        self._state = "closed"
        with self._cleanup:
            self._interludes.swap_random_states()
            self._cleanup.callback(self._interludes.swap_random_states)
            self._save_interlude()

    def prepare_start(self, attributes: AgentAttributes) -> None:
        """Bring the envs to where a resumed run's `on_train_start` first found them."""
        envs, saved = self._parts.training_envs, self._saved
        if saved is not None and saved.checkpoint is not None:
            state = state_of_rank(saved.checkpoint, self._ranks)
            SavedEnvChanges(envs, attributes.names).repeat_setup(state, saved.config, self._config)
        envs.stage = "start"

    def begin(self, first: Trainee, *others: Trainee) -> None:
        """Restore a resumed run, open the logs, and save and score the starting point."""
        parts, saved, steps = self._parts, self._saved, self._progress.steps
        self._learner = learner = first.learner
        parts.training_envs.stage = "training"
        self._checkup, self._fellows = Checkup(parts), Fellows(first, others)
        self._checkups = [self._checkup, *self._fellows.checkups]
        state = [self._checkup, self._fellows, *saved_parts(parts, learner, first.attributes)]
        self._checkpointer = Checkpointer(parts.policy, state, self._ranks)
        training, inexact = None, []
        if saved is not None and saved.checkpoint is not None:
            training = saved.checkpoint["training"]
            self._fellows.note_saved_configs(saved.checkpoint)
            inexact = self._checkpointer.restore(saved.checkpoint, saved.config, self._config)
        if inexact and self._ranks.leads:
            warn(f"The resume is inexact: {'; '.join(inexact)}.")

        # Only now is the folder changed, so a resume that is refused leaves it as it was.
        self._logbook = logbook = Logbook(self._folder, self._config, training, parts.trackers)
        self._cleanup.callback(logbook.close)
        self.has_begun, self._steps_before = True, steps
        self._cleanup.callback(parts.run_log.close)
        parts.run_log.open(logbook)
        self._cleanup.callback(self._fellows.close)
        self._fellows.open(logbook)
        header = summary.header(parts, learner.engine, self.run_dir)
        if saved is not None:
            best = self._ranks.from_rank0(lambda: logbook.take_over(saved.fell_back))
            same_env = saved.config.env.identity == self._config.env.identity
            before, now = saved.config.eval, self._config.eval
            same_env &= (before.env, before.opponent) == (now.env, now.opponent)
            self._validator.inherit(best, seems_unchanged=same_env and not inexact)
        if training is not None:
            logbook.note_resume(steps, inexact)
            header["resumed"] = summary.describe_resume(parts, steps, is_whole=not inexact)
        self._report("running")
        clones = parts.demonstrations is not None
        if clones:
            self._display.show_header(header)
            logbook.facts["pretrain"] = pretrain(parts, logbook)
        self._display.start({} if clones else header, steps)
        if parts.waits.show is not None:
            parts.waits.show = self._display.show_wait
        if saved is None or training is None or saved.fell_back:
            self._save_last()
        if clones and self._evaluates and not self.pieces.is_run_over:
            self._score_clone()
        elif self._every and not logbook.iterations and not self.pieces.is_run_over:
            self._score_starting_point()
        self._iteration_started = time.monotonic()

    def start_iteration(self) -> None:
        """Set the envs' scheduled attributes, and begin the iteration's row of metrics."""
        self._parts.env_schedules.apply(self._parts.scheduled.iteration)
        self._parts.run_log.begin_row()
        self._fellows.start_iteration()

    def measure(self, rollout: Rollout, metrics: dict[str, float]) -> None:
        """Add the iteration's speed, schedules and episodes to the metrics of its update.

        A game's further policies learn first. The episodes may extend the horizon, from the next
        iteration on.
        """
        self._fellows.learn()
        seconds = time.monotonic() - self._iteration_started
        common = {"speed/steps_per_second": (self._progress.steps - self._steps_before) / seconds}
        common |= self._parts.env_schedules.metrics() | self._parts.collector.take_metrics()
        collecting = common["speed/env_seconds"] + common["speed/acting_seconds"]
        common["speed/update_seconds"] = seconds - collecting
        self._common = common  # the metrics that belong to no one policy
        self._fellows.step_schedules(common)
        metrics |= learning_metrics(self._parts, self._learner, rollout) | common
        metrics |= self._parts.horizon.metrics(self._config.ppo)
        self._watch_horizon()
        if self._progress.iteration == 1:
            self._checkup.warn_of_unseen_info_keys(is_over=False)
        metrics |= self._checkup.measure(rollout)
        self._parts.evaluator.episode_cap.note(
            self._parts.collector.longest_episode,
            len(rollout.valid) * self._parts.collector.envs.num_envs,
            metrics["speed/env_seconds"],
        )
        metrics |= self._ranks.from_rank0(lambda: metrics)  # so that hooks decide alike
        self._unlogged = dict(metrics)
        # Until now there was nothing new to save, and a signal need not wait for a compiler.
        self._signals.deferring = True

    def evaluate_if_due(self, metrics: dict[str, float]) -> None:
        """Every `eval.every` steps and at the end, add an evaluation's scores to `metrics`."""
        steps, every = self._progress.steps, self._every
        last, due = steps >= self._config.ppo.total_steps, self._crossed_multiple_of(every)
        if due or last or self._progress.iteration == 1:
            inputs = self._parts.policy.picture_of(self._parts.collector.actor.peek())
            self._logbook.show("markov_state", lambda: draw_inputs(inputs), steps)
        if due or (last and every):
            self._common |= (scores := self._validate())
            metrics |= scores
            self._unlogged = dict(metrics)
            target = self._config.eval.target_return
            if target is not None and metrics["eval/return"] >= target and not last:
                self._progress.stopping = True
                self._display.say(f"eval.target_return ({target:g}) is reached at step {steps:,}.")

    def record(self, metrics: dict[str, float]) -> None:
        """End an iteration: log it, heed a request to stop, and save if that is due."""
        numbers, known = as_numbers(metrics | self._parts.run_log.take_row()), len(self._findings)
        self._log(self._fellows.end_iteration(numbers, self._common, self._logbook))
        self._checkup.examine(numbers, self._logbook)
        if len(self._findings) > known:
            self._report("running")
        self._take_envs_back()  # from a hook's own evaluation
        self._stop_if_asked()
        if self._crossed_multiple_of(self._config.run.checkpoint_every):
            self._save_last()
            self._report("running")
        self._steps_before = self._progress.steps
        self._iteration_started = time.monotonic()

    def finish(self, test: Callable[[], Evaluation]) -> None:
        """Save the final policy, and log its score on `test`, which becomes `result`."""
        steps = self._progress.steps
        known = len(self._findings)
        for checkup in self._checkups:
            checkup.conclude(self._logbook)
        if len(self._findings) > known:
            self._saved_position = None  # the checkpoint must know what has been said
        self._save_last()
        self._renew_best()
        if self._validator.best is None:
            self._save_best()  # nothing was compared, so the final policy is the best one known
        self._signals.deferring = False
        self._stop_if_asked()
        self._finished = True
        result, self._logbook.facts["final"] = Evaluation(), None
        if self._evaluates:
            result = self._ranks.from_rank0(test)
            self._validator.warn_of_cap(result)
            self._logbook.write_scalars(result.metrics("test", self._config.env.score_range), steps)
            self._logbook.facts["final"] = result.to_dict()
        self._display.stop()
        self._checkup.warn_of_unseen_info_keys(is_over=True)
        seconds = self._logbook.seconds
        self._display.say(f"\nTrained for {steps:,} steps in {seconds:.1f} s: {self.run_dir}")
        for finding in self._findings:
            self._display.say(f"Finding at step {finding['step']:,}: {finding['message']}")
        command = f"ppo evaluate {shell_word(self.run_dir)}"
        unscored = f"none, as eval.source is none. To get one: {command}"
        self._display.say(f"Final score: {result if self._evaluates else unscored}")
        self.result = result
        self._fellows.end_training()

    @property
    def _findings(self) -> list[dict[str, Any]]:
        return [finding for checkup in self._checkups for finding in checkup.findings]

    def _watch_horizon(self) -> None:
        """Lengthen the horizon from the next iteration on, if the episodes of all ranks ask so."""
        parts, ppo = self._parts, self._config.ppo
        if not ppo.extend_horizon:
            return
        by_rank = self._ranks.gather(parts.collector.scores.take_endings())
        if parts.horizon.watch(ending for endings in by_rank for ending in endings):
            gamma, gae_lambda = parts.horizon.discounts(ppo)
            parts.critics.follow(gamma, gae_lambda)
            self._display.say(
                f"Only the openings of episodes have improved, so from step "
                f"{self._progress.steps:,} gamma is {gamma:g} and gae_lambda {gae_lambda:g} "
                "(ppo.extend_horizon)."
            )

    def _require_trainable(self) -> None:
        if self._state == "training":
            raise PPOError("train() was called while the agent is training, as from a hook.")
        if self._state == "closed":
            raise PPOError(
                f"This agent has already trained, in {self.run_dir}. Make a new one, or go on "
                "with PPO.resume."
            )

    def _open(self) -> None:
        if self._evaluates:
            self._try_evaluation()
        self.run_dir = self._ranks.from_rank0(self._open_folder)

    def _pause(self) -> None:
        """Save the run, and keep what the user's code might disturb until the next piece."""
        if self.result is None:
            self._save_last()
        self._report("paused" if self.result is None else "finished")
        self._logbook.pause()
        self._interludes.swap_random_states()
        self._state, self._latest_saved_change = "paused", self._parts.training_envs.log.latest

    def _unpause(self) -> None:
        self._interludes.swap_random_states()
        self._logbook.unpause()
        self._steps_before, self._iteration_started = self._progress.steps, time.monotonic()
        if self.result is None:
            self._report("running")
            self._display.start({}, self._progress.steps)
        else:
            self._save_interlude()

    def _save_interlude(self) -> None:
        """Save what a script has done since the last piece, when no further one will."""
        changed_envs = self._parts.training_envs.log.latest > self._latest_saved_change
        if self._ranks.size > 1:  # saving needs all the ranks, and they may not all be here
            if changed_envs:
                warn("Under torchrun, changes of the envs after the last piece are not saved.")
        elif changed_envs or self.result is None:
            self._take_envs_back()
            self._saved_position = None
            self._save_last()

    def _fail(self, error: BaseException) -> None:
        self._ranks.fail(error)
        if self.has_begun:
            self._record_failure(error)
        elif self._saved is None and self._folder is not None:
            self._folder.discard()

    def _end(self) -> None:
        if self._state != "paused":
            self._state = "closed"
            with self._cleanup:
                self._close()

    def _try_evaluation(self) -> None:
        """Refuse an evaluation that cannot work, before the run has a folder."""
        with ExitStack() as on_failure, self._config.origin.locating():
            on_failure.callback(self._close)  # the next agent may need the env's only instance
            self._ranks.from_rank0(self._validator.try_out)
            on_failure.pop_all()

    def _open_folder(self) -> Path:
        with self._config.origin.locating():
            self._folder = self._folder or RunFolder.create(self._config)
        self._cleanup.callback(self._folder.release)
        return self._folder.path

    def _stop_if_asked(self) -> None:
        """Pass a `stop` on to all ranks, and save and raise if any of them has had a signal."""
        requests = self._ranks.gather((self._signals.received, self._progress.stopping))
        self._progress.stopping = any(stopping for _, stopping in requests)
        for signal, _ in requests:
            if signal is not None:
                self._save_last()
                self._can_pause = True
                raise Interrupted(signal)

    def _record_failure(self, error: BaseException) -> None:
        """Save and report what can be. A full disk or a lost GPU must not hide the first error."""
        interrupted = isinstance(error, KeyboardInterrupt)
        if not interrupted:
            self._logbook.facts["error"] = f"{type(error).__name__}: {error}"
        # A half-cloned policy is not saved, so that a resume clones again from the start.
        is_cloning = self._parts.demonstrations is not None
        is_worth_saving = not self._finished and not is_cloning
        if not isinstance(error, Interrupted | WriteError) and is_worth_saving:
            with suppress(PPOError, RuntimeError):  # after some errors, every CUDA call raises
                if self._unlogged is not None:
                    self._log(self._unlogged)
                self._save_last("the run failed in the middle of an iteration")
        with suppress(PPOError):
            self._report("interrupted" if interrupted else "failed")
        if isinstance(error, NonFiniteError):
            with suppress(PPOError):
                place = {
                    "run_step": self._progress.steps,
                    "iteration": self._progress.iteration + 1,
                }
                self._logbook.report_nan(error, place)
        if (last := checkpoint_path(self.run_dir, "last")).exists():
            error.add_note(f"  last good checkpoint: {last}")
        error.add_note(f"  resume with:  python -m ppo.train --resume {shell_word(self.run_dir)}")

    def _crossed_multiple_of(self, interval: int) -> bool:
        """Return whether this iteration crossed a multiple of `interval` steps."""
        return interval > 0 and self._progress.steps // interval > self._steps_before // interval

    def _score_starting_point(self) -> None:
        """Evaluate before any training, unless that would keep the run from starting."""
        if metrics := self._validate(STARTING_PATIENCE):
            self._log(metrics)
        else:
            self._display.say(
                f"Scoring the policy before training takes over {STARTING_PATIENCE:g} s, so that "
                "is left out."
            )

    def _score_clone(self) -> None:
        """Evaluate the cloned policy, however long that takes."""
        metrics = self._validate()
        self._log(metrics)
        self._logbook.facts["pretrain"]["mean_return"] = metrics["eval/return"]
        self._display.say(f"The clone's return before any update: {metrics['eval/return']:.6g}")
        self._report("running")

    def _validate(self, patience: float = math.inf) -> dict[str, float]:
        """Evaluate, keep the policy if it is the best so far, and return the scores."""
        steps, result = self._progress.steps, self._validator.validate(patience)
        if result is None:
            return {}
        if self._config.eval.video:
            self._logbook.show("eval/video", self._validator.video, steps)
        if steps:
            self._take_envs_back()
        self._renew_best()
        # Without regular evaluations, `best` is the final policy.
        if self._every and self._validator.offer(result, steps):
            self._save_best()
        return result.metrics("eval", self._config.env.score_range)

    def _take_envs_back(self) -> None:
        """Begin new episodes in envs that were lent out: only then can their state be saved."""
        self._parts.collector.start_episodes()

    def _renew_best(self) -> None:
        if self._evaluates and (checkpoint := self._validator.renew_best(self._read_best)):
            self._logbook.save("best", checkpoint)

    def _read_best(self) -> dict[str, Any] | None:
        if self._folder is not None:
            with suppress(DamagedCheckpointError):
                return read_checkpoint(checkpoint_path(self._folder.path, "best"))
        return None

    def _log(self, metrics: Mapping[str, float | None]) -> None:
        numbers = as_numbers(metrics)
        self._unlogged = None
        self._logbook.log(numbers, self._progress.steps, self._progress.iteration)
        self._display.update(self._progress.steps, numbers)

    def _save_last(self, inexact: str | None = None) -> None:
        position = (self._progress.iteration, self._logbook.iterations)
        if inexact is not None or position != self._saved_position:
            self._save("last", self._checkpointer.training_state(inexact))
            self._saved_position = position

    def _save_best(self) -> None:
        self._save("best", {"steps": self._progress.steps, "iteration": self._progress.iteration})

    def _save(self, name: str, training: dict[str, Any]) -> None:
        # If a hook has spoiled the weights, the older file is kept; their next use reports it.
        cap = dataclasses.asdict(self._parts.evaluator.episode_cap)
        scoring = {"best": self._validator.best, "episode_cap": cap}
        if checkpoint := self._checkpointer.checkpoint(training | scoring):
            self._logbook.save(name, checkpoint)

    def _report(self, status: str) -> None:
        progress = {"steps": self._progress.steps, "iterations": self._progress.iteration}
        facts = summary.run_facts(self._parts, self._learner.engine) | {"findings": self._findings}
        self._logbook.report(status, progress | {"best": self._validator.best} | facts)
