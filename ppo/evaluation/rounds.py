"""Playing one episode in each env of an evaluation."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from ppo.arrays import Array, any_true, to_numpy
from ppo.config.keys import Config
from ppo.diagnostics.stuck import StuckDetector
from ppo.envs.backend import Backend, Step
from ppo.evaluation.recorded_player import RecordedPlayer
from ppo.evaluation.recorder import Recorder
from ppo.evaluation.result import Evaluation
from ppo.policy.policy import Policy
from ppo.rollout.episodes import Scorekeeper
from ppo.rollout.step_check import check_masks, check_step, report_restarts, steps_per_read
from ppo.spaces.mask_format import RandomActions
from ppo.system.own_randomness import OwnRandomness
from ppo.system.readback import is_postponing, postponing_reads, read_now, when_any

_MOST_STEPS_PER_READ = 32  # on a GPU, a round may go on so long after its last episode has ended


@dataclass
class Play:
    """One evaluation under way."""

    episodes: int
    deterministic: bool
    cap: int  # the steps after which an episode is cut off
    before_step: Callable[[], None] | None
    randomness: OwnRandomness
    scores: Scorekeeper
    result: Evaluation
    recorder: Recorder | None = None
    finished: int = 0  # episodes
    step: int = 0  # of the episodes under way

    def describe(self) -> str:
        return (
            f"evaluating: {self.finished} of {self.episodes} episodes done (eval.episodes), at "
            f"step {self.step:,} of at most {self.cap:,} (eval.max_episode_steps)"
        )


class Round:
    """Plays one episode in each of the first `wanted` envs, and adds them to `play`.

    The observations and actions of a GPU env stay there. Its rewards and ends are read every few
    steps, so the host learns a little late which episodes are over.
    """

    def __init__(
        self,
        envs: Backend,
        player: Policy | RecordedPlayer,
        config: Config,
        play: Play,
        wanted: int,
    ) -> None:
        self._envs, self._player, self._config, self._play = envs, player, config, play
        self._playing = np.arange(envs.num_envs) < wanted  # changed in place, as steps are read
        self._last_read: Step

    def run(self, seed: int) -> None:
        envs, play = self._envs, self._play
        self._random_actions = RandomActions(envs.action_space, seed)
        observations = envs.reset(seed)
        # Random actions for stuck envs are drawn on the host, which must know at once who is stuck.
        needs_host = self._config.eval.random_when_stuck or play.recorder is not None
        with postponing_reads() if envs.is_on_gpu and not needs_host else nullcontext():
            self._play_from(observations)
        if play.recorder is not None:
            play.recorder.cut_off()
        if self._playing.any():
            play.result.capped_episodes += int(self._playing.sum())
            play.finished += int(self._playing.sum())
            play.scores.finish(self._playing, self._last_read)

    def _play_from(self, observations: Array) -> None:
        envs, play = self._envs, self._play
        detector = StuckDetector(observations, self._config.env.stuck.patience)
        interval = min(steps_per_read(observations), _MOST_STEPS_PER_READ)
        for count in range(1, play.cap + 1):
            play.step = count
            if play.before_step is not None:
                play.before_step()
            steps = np.full(envs.num_envs, count)
            if envs.masks is not None:
                check_masks(envs, self._playing, steps, "evaluation")
            stuck = detector.stuck
            when_any(stuck, self._count_stuck)
            actions = self._act(observations, stuck)
            if play.recorder is not None:
                play.recorder.add_decision(observations, envs.masks, actions)
            step = envs.step(actions)
            check_step(step, steps, "evaluation")
            if play.recorder is not None:
                play.recorder.add_outcome(step, self._playing)
            report_restarts(envs, self._config)
            if step.crashed is not None:  # the new env's episode is scored instead
                self._player.reset(step.crashed)
            step.when_read(self._score)
            if count % interval == 0 or count == envs.time_limit:
                read_now()
            if not any_true(self._playing):
                return
            observations = step.observations
            detector.update(observations, step.started)

    def _act(self, observations: Array, stuck: Array) -> Array:
        envs, play, player = self._envs, self._play, self._player
        with play.randomness:
            if is_postponing() and isinstance(player, Policy):
                return player.act_on_device(observations, envs.masks, play.deterministic)
            masks = None if envs.masks is None else to_numpy(envs.masks)
            actions = player.act_on_batch(observations, masks, play.deterministic)
        if self._config.eval.random_when_stuck:
            (chosen,) = (to_numpy(stuck) & self._playing).nonzero()
            if len(chosen):
                play.result.random_actions += len(chosen)
                actions[chosen] = self._random_actions(envs.num_envs, masks)[chosen]
        return actions

    def _count_stuck(self, stuck: Array) -> None:
        self._play.result.stuck_steps += int((stuck & self._playing).sum())

    def _score(self, step: Step) -> None:
        self._last_read = step
        finished = self._play.scores.record(step, self._playing)
        if any_true(finished):
            self._playing &= ~finished
            self._play.finished += int(finished.sum())
