"""A look at the text that an env gives, before a vocabulary exists."""

from collections.abc import Callable, Iterator

from ppo import arrays
from ppo.arrays import Array
from ppo.envs.backend import Backend
from ppo.spaces.mask_format import RandomActions
from ppo.system.seeding import isolated_randomness

_STEPS_PER_EPISODE = 16
_QUIET_EPISODES = 256  # in a row without a new token, after which no more are expected
_MOST_EPISODES = 4096


def survey_text(
    envs: Backend, seed: int, split: Callable[[str], list[str]]
) -> tuple[set[str], int]:
    """The tokens met in the first steps of random episodes, and the most in any one text."""
    tokens: set[str] = set()
    longest = last_news = 0
    random_actions = RandomActions(envs.action_space, seed)
    with isolated_randomness(seed):
        for played in range(0, _MOST_EPISODES, envs.num_envs):
            texts = set(_texts(envs.reset(seed + played)))
            for _ in range(_STEPS_PER_EPISODE):
                step = envs.step(random_actions(envs.num_envs, envs.masks))
                texts.update(_texts(step.next_observations), _texts(step.observations))
            for own in map(split, texts):
                if len(own) > longest or not tokens.issuperset(own):
                    tokens.update(own)
                    longest, last_news = max(longest, len(own)), played
            if played - last_news >= _QUIET_EPISODES:
                break
    return tokens, longest


def _texts(observations: Array) -> Iterator[str]:
    for part in arrays.named(observations).values():
        if arrays.is_text_array(part):
            yield from part
