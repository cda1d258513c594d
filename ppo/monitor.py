"""Everything around the algorithm: when to evaluate, log and save, and how a run ends."""

import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import torch

from ppo import summary
from ppo.diagnostics.markov_image import draw_inputs
from ppo.errors import NonFiniteError, PPOError, warn
from ppo.policy.loading import policy_to_data
from ppo.records.board import Board
from ppo.records.checkpoints import checkpoint_path, write_checkpoint, write_tensors
from ppo.records.progress import ProgressDisplay
from ppo.records.results import ResultsFile
from ppo.records.run_folder import create_run_folder, discard_run_folder, write_json
from ppo.rollout.evaluation import Evaluation

if TYPE_CHECKING:
    from ppo.trainer import PPO


class Monitor:
    """Lives as long as one call of `train`. However that ends, it leaves the last good state."""

    def __init__(self, agent: "PPO") -> None:
        self.agent = agent
        self.config = agent.config
        self._display = ProgressDisplay(self.config.ppo.total_steps, self.config.run.verbose)
        self._cleanup = ExitStack()
        self._facts: dict[str, Any] = {}  # run.json; empty until `begin`
        self._best: dict[str, float] | None = None
        self._steps_before = 0
        self._warned_of_cap = False

    def __enter__(self) -> Self:
        if self.agent.run_dir is not None:
            raise PPOError(
                f"This agent has already trained, in {self.agent.run_dir}. Make a new one."
            )
        with self.config.origin.locating():
            self.agent.evaluator.open(self.config.eval.episodes)
            self.folder = self.agent.run_dir = create_run_folder(self.config)
        self._cleanup.callback(self.agent.close)
        return self

    def begin(self) -> None:
        self._started = time.monotonic()
        self._board = Board(self.folder)
        self._cleanup.callback(self._board.close)
        self._board.add_hparams(self.config.model_dump(), self.folder.resolve().name)
        self._results = ResultsFile(self.folder / "results.csv")
        self._facts = {"started": _now()}
        self._report("running")
        self._display.start(summary.header(self.agent, self.folder))
        self._save("last")
        if self.config.eval.every:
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

    def evaluate_if_due(self, metrics: dict[str, float]) -> None:
        last = self.agent.steps >= self.config.ppo.total_steps
        due = self._passed(self.config.eval.every)
        if due or last or self.agent.iteration == 1:
            image = draw_inputs(self.agent.policy.picture_of(self.agent.collector.actor.peek()))
            self._board.add_image("markov_state", image, self.agent.steps)
        if due or (last and self.config.eval.every):
            metrics |= self._validate()

    def record(self, metrics: dict[str, float]) -> None:
        self._log(metrics)
        if self._passed(self.config.run.checkpoint_every):
            self._save("last")
            self._report("running")
        self._steps_before = self.agent.steps
        self._iteration_started = time.monotonic()

    def finish(self) -> Evaluation:
        agent = self.agent
        self._save("last")
        if self._best is None:
            self._save("best")  # nothing was compared, so the final policy is the best one known
        result = agent.evaluate()
        self._note_cap(result)
        self._board.add_scalars(result.metrics("test", self.config.env.score_range), agent.steps)
        self._facts["final"] = result.to_dict()
        self._display.stop()
        for key in sorted(agent.collector.scores.unseen_info_keys):
            warn(f"env.info_keys names {key!r}, but no step's info held it.")
        seconds = time.monotonic() - self._started
        self._display.say(f"\nTrained for {agent.steps:,} steps in {seconds:.1f} s: {self.folder}")
        self._display.say(f"Final score: {result}")
        return result

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            self._display.stop()
            if not self._facts:
                discard_run_folder(self.folder)
            elif error is None:
                self._report("finished")
            else:
                with suppress(PPOError):  # a full disk must not hide the first error
                    self._record_failure(error)

    def _record_failure(self, error: BaseException) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        if not interrupted:
            self._facts["error"] = f"{type(error).__name__}: {error}"
        self._report("interrupted" if interrupted else "failed")
        self._save("last")
        last = checkpoint_path(self.folder, "last")
        if isinstance(error, NonFiniteError):
            report, data = self.folder / "nan_report.json", self.folder / "nan_minibatch.pt"
            progress = {"run_step": self.agent.steps, "iteration": self.agent.iteration + 1}
            write_json(report, error.report | progress)
            write_tensors(data, error.tensors)
            error.add_note(f"  detail:       {report}\n  the bad data: {data}")
        error.add_note(f"  last good checkpoint: {last}")

    def _passed(self, interval: int) -> bool:
        """Whether this iteration crossed a multiple of `interval` steps."""
        return interval > 0 and self.agent.steps // interval > self._steps_before // interval

    def _validate(self) -> dict[str, float]:
        result = self.agent.evaluator.validate()
        self._note_cap(result)
        if self._best is None or result.mean_return >= self._best["mean_return"]:
            self._best = {"mean_return": result.mean_return, "step": self.agent.steps}
            self._save("best")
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
        agent = self.agent
        numbers = {}
        for tag, value in metrics.items():
            try:
                numbers[tag] = float(value.detach() if torch.is_tensor(value) else value)
            except (TypeError, ValueError, RuntimeError):
                raise PPOError(f"metrics[{tag!r}] must be one number, not {value!r:.80}") from None
        seconds = round(time.monotonic() - self._started, 3)
        position = {"step": agent.steps, "iteration": agent.iteration, "time": seconds}
        self._results.append(numbers | position)
        self._board.add_scalars(numbers, agent.steps)
        self._display.update(agent.steps, numbers)

    def _save(self, name: str) -> None:
        agent = self.agent
        if not all(parameter.isfinite().all() for parameter in agent.policy.parameters()):
            return  # a hook spoiled the weights: keep the older file; their next use reports it
        training = {
            "steps": agent.steps,
            "iteration": agent.iteration,
            "best": self._best,
            "optimizer": agent.optimizer.state_dict(),
            "learning_rates": agent.learning_rates.state_dict(),
            "schedules": agent.scheduled.state_dict(),
            "modules": agent.owned.state_dict(),
        }
        data = policy_to_data(agent.policy) | {"training": training}
        write_checkpoint(checkpoint_path(self.folder, name), data)

    def _report(self, status: str) -> None:
        progress = {
            "status": status,
            "updated": _now(),
            "seconds": round(time.monotonic() - self._started, 3),
            "steps": self.agent.steps,
            "iterations": self.agent.iteration,
            "best": self._best,
        }
        write_json(self.folder / "run.json", progress | self._facts | summary.run_facts(self.agent))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
