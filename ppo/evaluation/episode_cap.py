"""How long an evaluation waits for an episode that may never end."""

from dataclasses import dataclass

from ppo.config.defaults.resolve import STEP_CAP

_LEAST_STEPS, _LEAST_STEPS_IF_SLOW = 2048, 128
_SLOW_STEP = 1e-3  # seconds
_GRACE = 0.25  # seconds that the first steps of any env may take to warm up
_SHARE_OF_TRAINING = 0.25


@dataclass
class EpisodeCap:
    """Chooses the default of `eval.max_episode_steps` from what training has seen of the env.

    It is for envs that declare no time limit. Some end their episodes by themselves, and must be
    played to the end. In others a poor policy, or any policy, goes on for ever.
    """

    longest_episode: int = 0  # that has ended in training, or in the evaluation of a `best` policy
    env_steps: int = 0
    env_seconds: float = 0.0  # that those steps took

    def note(self, longest_episode: int, env_steps: int = 0, env_seconds: float = 0.0) -> None:
        """Take in what one rollout or evaluation has shown."""
        self.longest_episode = max(self.longest_episode, longest_episode)
        self.env_steps += env_steps
        self.env_seconds += env_seconds

    def steps(self, episodes: int, training_steps: int) -> int:
        """Return the cap for an evaluation of `episodes` that scores so many training steps."""
        if not self.env_steps:
            return STEP_CAP
        is_slow = self.env_seconds > _GRACE + _SLOW_STEP * self.env_steps
        wanted = max(
            2 * self.longest_episode,
            int(_SHARE_OF_TRAINING * training_steps / episodes),
            _LEAST_STEPS_IF_SLOW if is_slow else _LEAST_STEPS,
        )
        # A power of two seldom changes, and scores under one cap can be compared.
        return min(1 << (wanted - 1).bit_length(), STEP_CAP)
