"""Looking at a built env for what would make a run fail or its scores false."""

import re
from itertools import islice
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorRewardWrapper

from ppo.config.keys import Config
from ppo.envs.layers import layers
from ppo.envs.making.old_gym import refuse_old_gym
from ppo.errors import ConfigError

_UNSAVED = "keeps running statistics that are not saved with the policy"
_WRONG_INPUT = "so evaluation and the saved policy get other observations than training did"
_WRONG_SCORE = "so every score is in its units and not the env's"
_ADVICE = {
    "NormalizeObservation": f"{_UNSAVED}, {_WRONG_INPUT}. Use ppo.normalize_observations instead",
    "NormalizeReward": f"{_UNSAVED}, {_WRONG_SCORE}. Use ppo.normalize_rewards instead",
    "ClipReward": f"clips the rewards, {_WRONG_SCORE}. Use ppo.reward_clip instead",
    "TransformReward": (
        f"changes the rewards, {_WRONG_SCORE}. To change only what is learned from, use "
        "ppo.normalize_rewards, ppo.reward_clip or a subclass's compute_rewards"
    ),
    "statistics": (
        f"{_UNSAVED}, so scores differ between training and evaluation. Use "
        "ppo.normalize_observations or ppo.normalize_rewards instead"
    ),
}
_MOMENTS = {"mean", "var", "variance", "std", "mu", "sigma"}
_SIGNS_OF_UPDATES = {"count", "n", "running", "moving", "ema", "momentum"}
_MOST_NAMES = 100
_RAW_ATARI_SCREEN = (210, 160)


def require_gymnasium_env(env: Any) -> None:
    """Raise a ConfigError unless `env` is one of Gymnasium's."""
    refuse_old_gym(env)
    if not isinstance(env, gym.Env):
        message = f"built a {type(env).__name__}, not a gymnasium.Env"
        if hasattr(env, "possible_agents"):
            message += ". For several agents, subclass PettingZoo's ParallelEnv or AECEnv"
        raise ConfigError(message, "env.id")


def inspect_vector_env(envs: VectorEnv[Any, Any, Any], config: Config) -> None:
    """Refuse what cannot work with a whole vector env, and warn of its wrappers."""
    if config.env.index_kwarg is not None:
        raise ConfigError(
            f"cannot give a number to each env of a {type(envs).__name__}, which builds them "
            "itself. Use a function that builds one env, or number them where they are built",
            "env.index_kwarg",
        )
    warn_of_wrappers(envs, config)
    if isinstance(base := envs.unwrapped, SyncVectorEnv):
        warn_of_wrappers(base.envs[0], config)
    elif isinstance(base, AsyncVectorEnv):
        # Its envs are in other processes, but their text names their wrappers.
        for name in re.findall(r"<(\w+)", base.call("__str__")[0]):
            if name in _ADVICE:
                _warn_of_wrapper(name, _ADVICE[name], config)


def warn_of_wrappers(env: Any, config: Config) -> None:
    """Warn of each wrapper that keeps running statistics or changes the rewards."""
    for wrapper in layers(env)[:-1]:
        if (kind := _kind_of(wrapper)) is not None:
            _warn_of_wrapper(type(wrapper).__name__, _ADVICE[kind], config)


def warn_of_raw_atari(env: gym.Env[Any, Any], config: Config) -> None:
    """Warn if an Atari game's screens reach the network as they are."""
    is_game = type(env.unwrapped).__module__.startswith("ale_py")
    is_raw = (env.observation_space.shape or ())[:2] == _RAW_ATARI_SCREEN
    if is_game and is_raw and config.env.resize is None:
        config.origin.warn_once(
            "The network reads raw 210x160 screens, which is slow. For the standard preprocessing "
            "and a sense of motion, set env.atari=true and env.markov_length=4."
        )


def _warn_of_wrapper(name: str, advice: str, config: Config) -> None:
    config.origin.warn_once(f"The wrapper {name} {advice}.")


def _kind_of(wrapper: Any) -> str | None:
    """Return the key of a wrapper's advice, or None for a harmless one."""
    for kind in type(wrapper).__mro__:
        if kind.__name__ in _ADVICE and kind.__name__ != "TransformReward":
            is_frozen = not vars(wrapper).get("_update_running_mean", True)
            return None if is_frozen and kind.__name__ == "NormalizeObservation" else kind.__name__
    if any(map(_looks_like_statistics, [wrapper, *_helpers_of(wrapper)])):
        return "statistics"
    if isinstance(wrapper, gym.RewardWrapper | VectorRewardWrapper):
        return "ClipReward" if "Clip" in type(wrapper).__name__ else "TransformReward"
    return None


def _helpers_of(wrapper: Any) -> list[Any]:
    return [value for name, value in vars(wrapper).items() if name != "env"]


def _looks_like_statistics(holder: Any) -> bool:
    """Whether an object has attributes or keys such as `mean` and `count`, or `running_mean`."""
    names = holder if isinstance(holder, dict) else getattr(holder, "__dict__", ())
    words = {word for name in islice(names, _MOST_NAMES) for word in str(name).split("_")}
    return not (words.isdisjoint(_MOMENTS) or words.isdisjoint(_SIGNS_OF_UPDATES))
