"""The defaults that depend on the env or on other keys."""

from ppo.config.schedule import ScheduleConfig
from ppo.config.schema import Config, ConvLayer
from ppo.errors import warn

DEFAULT_STD = ScheduleConfig(decay_type="trainable", initial_value=0.5)
LEAST_STEP_CAP = 30_000  # above Atari's own limit of 27,000 steps, which its specs do not declare

NATURE_CNN = [  # Mnih et al. 2015
    ConvLayer(out_channels=32, kernel_size=8, stride=4),
    ConvLayer(out_channels=64, kernel_size=4, stride=2),
    ConvLayer(out_channels=64, kernel_size=3, stride=1),
    512,
]
_LEAST_NATURE_SIDE = 36  # a smaller image is used up before its third layer


def resolve_defaults(
    config: Config,
    *,
    continuous: bool,
    normalizable: bool,
    image_size: tuple[int, ...] | None,
    time_limit: int | None,
) -> Config:
    """Fill in the keys left null. A written key that cannot take effect gets a warning."""
    ppo, evaluation = config.ppo, config.eval
    if ppo.std is not None and not continuous:
        warn("ppo.std has no effect: the env's actions are discrete.")
    if ppo.normalize_observations and not normalizable:
        warn(
            "ppo.normalize_observations has no effect: Discrete observations are one-hot, and "
            "byte images are scaled to [0, 1]."
        )
    if ppo.minibatch_size > config.rollout_size and "minibatch_size" in ppo.model_fields_set:
        warn(
            f"ppo.minibatch_size ({ppo.minibatch_size}) is more than a rollout holds "
            f"(env.num_envs x ppo.rollout_steps), so it is lowered to {config.rollout_size}."
        )
    config = config.replace(
        "ppo",
        std=(ppo.std or DEFAULT_STD) if continuous else None,
        normalize_observations=normalizable and ppo.normalize_observations is not False,
        minibatch_size=min(ppo.minibatch_size, config.rollout_size),
    )
    if image_size is not None and min(image_size) >= _LEAST_NATURE_SIDE:
        network, written = config.network, config.network.model_fields_set
        if "policy" not in written:
            defaults = {"policy": NATURE_CNN, "shared": network.value is None, "activation": "relu"}
            config = config.replace(
                "network", **{k: defaults[k] for k in defaults.keys() - written}
            )
    return config.replace(
        "eval",
        max_episode_steps=evaluation.max_episode_steps or max(time_limit or 0, LEAST_STEP_CAP),
    )
