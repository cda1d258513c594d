"""Everything around the algorithm: when to evaluate, log and save; how a run starts and ends."""

import shlex
import time
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import torch

from ppo import summary
from ppo.diagnostics.markov_image import draw_inputs
from ppo.errors import ConfigError, NonFiniteError, PPOError, WriteError, warn
from ppo.policy.loading import policy_to_data
from ppo.records.atomic import writing
from ppo.records.checkpoints import (
    checkpoint_path,
    read_checkpoint,
    write_checkpoint,
    write_tensors,
)
from ppo.records.logbook import Logbook
from ppo.records.progress import ProgressDisplay
from ppo.records.run_folder import RunFolder, write_json
from ppo.rollout.evaluation import Evaluation
from ppo.signals import Interrupted, Signals
from ppo.training_state import TrainingState

if TYPE_CHECKING:
    from ppo.trainer import PPO


class Monitor:
    """Lives as long as one call of `train`. However that ends, it leaves a run that can go on."""

    def __init__(self, agent: "PPO") -> None:
        self.agent = agent
        self.config = agent.config
        self._display = ProgressDisplay(self.config.ppo.total_steps, self.config.run.verbose)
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
        with self.config.origin.locating():
            agent.evaluator.open(self.config.eval.episodes)
            self._folder = (
                agent.saved_run.folder if agent.saved_run else RunFolder.create(self.config)
            )
        self.folder = agent.run_dir = self._folder.path
        self._cleanup.enter_context(self._signals.handled())
        self._cleanup.callback(self._folder.release)
        self._cleanup.callback(agent.close)
        return self

    def begin(self) -> None:
        agent, saved = self.agent, self.agent.saved_run
        self._state = TrainingState(agent)
        checkpoint = saved.checkpoint if saved else None
        inexact = self._state.load(checkpoint, saved.config) if saved and checkpoint else []
        if inexact:
            warn(f"The resume is inexact: {'; '.join(inexact)}.")

        # Only now is the folder changed, so a resume that is refused leaves it as it was.
        self._logbook = Logbook(self.folder, self.config, checkpoint and checkpoint["training"])
        self._cleanup.callback(self._logbook.close)
        self._begun, self._steps_before = True, agent.steps
        header = summary.header(agent, self.folder)
        if saved is not None:
            self._take_over(checkpoint, saved.fell_back)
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
        self._unlogged = dict(metrics)
        # Until now there was nothing new to save, and a signal need not wait for a compiler.
        self._signals.deferring = True

    def evaluate_if_due(self, metrics: dict[str, float]) -> None:
        agent = self.agent
        last, due = agent.steps >= self.config.ppo.total_steps, self._passed(self.config.eval.every)
        if due or last or agent.iteration == 1:
            image = draw_inputs(agent.policy.picture_of(agent.collector.actor.peek()))
            self._logbook.board.add_image("markov_state", image, agent.steps)
        if due or (last and self.config.eval.every):
            metrics |= self._validate()

    def record(self, metrics: dict[str, float]) -> None:
        self._log(metrics)
        if self._passed(self.config.run.checkpoint_every):
            self._save_last()
            self._report("running")
        self._stop_if_signalled()
        self._steps_before = self.agent.steps
        self._iteration_started = time.monotonic()

    def finish(self) -> Evaluation:
        agent = self.agent
        self._save_last()
        if self._best is None:
            self._save_best()  # nothing was compared, so the final policy is the best one known
        self._signals.deferring = False
        self._stop_if_signalled()
        self._finished = True
        result = agent.evaluate()
        self._note_cap(result)
        scores = result.metrics("test", self.config.env.score_range)
        self._logbook.board.add_scalars(scores, agent.steps)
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
            if not self._begun:
                if self.agent.saved_run is None:
                    self._folder.discard()
            elif error is None:
                self._report("finished")
            else:
                self._record_failure(error)

    def _take_over(self, checkpoint: dict[str, Any] | None, fell_back: bool) -> None:
        self._folder.write_config(self.config)
        if fell_back and (last := checkpoint_path(self.folder, "last")).exists():
            with writing(last):  # or the next save would put it in the place of the good one
                last.replace(checkpoint_path(self.folder, "damaged"))
        if checkpoint is not None:
            # `best` may be younger than `last`, and must not give way to a worse policy.
            with suppress(ConfigError):
                self._best = read_checkpoint(checkpoint_path(self.folder, "best"))["training"][
                    "best"
                ]

    def _stop_if_signalled(self) -> None:
        if self._signals.received is not None:
            self._save_last()
            raise Interrupted(self._signals.received)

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
            report, data = self.folder / "nan_report.json", self.folder / "nan_minibatch.pt"
            with suppress(PPOError):
                progress = {"run_step": agent.steps, "iteration": agent.iteration + 1}
                write_json(report, error.report | progress)
                write_tensors(data, error.tensors)
                error.add_note(f"  detail:       {report}\n  the bad data: {data}")
        if (last := checkpoint_path(self.folder, "last")).exists():
            error.add_note(f"  last good checkpoint: {last}")
        error.add_note(
            f"  resume with:  python -m ppo.train --resume {shlex.quote(str(self.folder))}"
        )

    def _passed(self, interval: int) -> bool:
        """Whether this iteration crossed a multiple of `interval` steps."""
        return interval > 0 and self.agent.steps // interval > self._steps_before // interval

    def _validate(self) -> dict[str, float]:
        result = self.agent.evaluator.validate()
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
            self._save("last", self._state.state_dict(inexact) | self._logbook.bookmark())
            self._saved_position = position

    def _save_best(self) -> None:
        self._save("best", {"steps": self.agent.steps, "iteration": self.agent.iteration})

    def _save(self, name: str, training: dict[str, Any]) -> None:
        policy = self.agent.policy
        # If a hook has spoiled the weights, the older file is kept; their next use reports it.
        if all(parameter.isfinite().all() for parameter in policy.parameters()):
            data = policy_to_data(policy) | {"training": training | {"best": self._best}}
            write_checkpoint(self.folder, name, data)

    def _report(self, status: str) -> None:
        agent = self.agent
        progress = {"steps": agent.steps, "iterations": agent.iteration, "best": self._best}
        self._logbook.report(status, progress | summary.run_facts(agent))
