"""The standard Atari preprocessing (`env.atari`), which every backend reproduces."""

from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing

from ppo.envs.making.registry import Env

FRAME_SKIP = 4  # the observation is the brighter of the last two frames
NOOP_MAX = 30
SCREEN_SIZE = 84


def is_atari(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py")


def preprocess(env: Env) -> Env:
    """Wrap an Atari env, made with frameskip=1, in the standard preprocessing."""
    return AtariPreprocessing(
        env, noop_max=NOOP_MAX, frame_skip=FRAME_SKIP, screen_size=SCREEN_SIZE
    )
