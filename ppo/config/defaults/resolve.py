"""Fills in the keys that a config leaves out, once the env is known."""

from dataclasses import dataclass
from typing import Any

from ppo.config.defaults.contest import contest_defaults
from ppo.config.defaults.control import control_defaults
from ppo.config.defaults.handover import (
    fine_tuning_defaults,
    handover_defaults,
    needs_handover_defaults,
)
from ppo.config.defaults.nature_cnn import LEAST_NATURE_SIDE, NATURE_CNN, padded_nature_cnn
from ppo.config.keys import Config
from ppo.config.pretrain_keys import HandoverConfig
from ppo.config.schedule_keys import INITIAL_STD, ScheduleConfig
from ppo.config.traits import Needs, all_keys, value_at
from ppo.errors import ConfigError, IdleKeyWarning, warn

DEFAULT_STD = ScheduleConfig(decay_type="trainable", initial_value=INITIAL_STD)
STEP_CAP = 30_000  # above Atari's own limit of 27,000 steps, which its specs do not declare

_SEQUENCE_LENGTH = 16
_EVALUATIONS = 10
_EPISODES_BETWEEN_EVALUATIONS = 4  # in each env of a simulator
_SHORT_RUN, _SHORT_IMAGE_RUN = 150_000, 500_000  # steps
_LEAST_ROLLOUT_STEPS = 32
_MINIBATCHES, _LEAST_MINIBATCH = 16, 64


@dataclass(frozen=True)
class EnvFacts:
    """What the defaults need to know about the env."""

    continuous: bool  # some part of the action is a Box
    tabular: bool  # every part of the observation is Discrete
    normalizable: bool
    byte_images: bool
    text: bool
    image_side: int  # the shorter side of the largest image that is read; 0 without images
    symbols: int  # how many there are, if its byte images are known to hold symbols
    time_limit: int | None
    roles_without_camera: tuple[str, ...] = ()  # "policy" or "value", if it reads no large image
    roles_with_encoded_camera: tuple[str, ...] = ()  # those whose large images all have encoders
    channels: bool = False  # some part of the observation has three axes or more
    simulator: bool = False
    new_env: bool = False  # the policy of `run.init_from` is not known to have been trained on it
    box_actions: int = 1  # how many numbers of an action belong to a Box
    features: int = 1  # how many numbers an observation has
    camera_sides: tuple[int, ...] = ()  # the heights and widths of the large images
    samples_per_step: int = 1  # of one env: the number of a policy's agents that act at once

    @property
    def large_images(self) -> bool:
        return self.image_side >= LEAST_NATURE_SIDE


def resolve_defaults(config: Config, facts: EnvFacts) -> Config:
    """Fill in the keys left open. A written key that cannot take effect gets a warning."""
    _warn_of_idle_keys(config, facts)
    chosen_size = "minibatch_size" in config.ppo.model_fields_set
    if needs_handover_defaults(config):
        config = fill(
            config, "ppo", **fine_tuning_defaults(config, facts.continuous, facts.new_env)
        )
    if config.is_contest:
        for section, keys in contest_defaults(config, facts.continuous).items():
            config = fill(config, section, **keys)
    config = _with_handover(_with_learning_defaults(config, facts), facts)
    ppo, network, evaluation = config.ppo, config.network, config.eval
    samples = config.rollout_size * facts.samples_per_step
    if ppo.minibatch_size > samples and chosen_size:
        agents = f" x {facts.samples_per_step} agents" if facts.samples_per_step > 1 else ""
        warn(
            f"ppo.minibatch_size ({ppo.minibatch_size}) is more than a rollout holds "
            f"(env.num_envs x ppo.rollout_steps{agents}), so it is lowered to {samples}."
        )
    gaussian = facts.continuous and ppo.distribution != "beta"
    config = config.replace(
        "ppo",
        std=(ppo.std or DEFAULT_STD) if gaussian else None,
        sde_steps=ppo.sde_steps if gaussian else None,
        normalize_observations=facts.normalizable and ppo.normalize_observations is not False,
        minibatch_size=min(ppo.minibatch_size, samples),
    )
    length = None if network.memory is None else _sequence_length(config)
    config = config.replace("ppo", sequence_length=length)
    pictures = config.env.grayscale or config.env.resize is not None
    if network.image_symbols is None:
        config = config.replace("network", image_symbols=0 if pictures else facts.symbols)
    elif network.image_symbols and pictures:
        raise ConfigError("symbols cannot be grayed or resized", "network.image_symbols")
    if facts.large_images and "policy" not in network.model_fields_set:
        config = _with_nature_cnn(config, facts)
    every = max(evaluation.every, ppo.total_steps // _EVALUATIONS)
    if facts.simulator and facts.time_limit is not None:  # an evaluation plays all its envs
        every = max(every, _EPISODES_BETWEEN_EVALUATIONS * facts.time_limit * config.env.num_envs)
    config = fill(config, "eval", every=every)
    if evaluation.max_episode_steps is None and facts.time_limit is not None:
        # Without a time limit it stays open, and follows the episodes that training sees.
        config = config.replace("eval", max_episode_steps=max(facts.time_limit, STEP_CAP))
    return config


def fill(config: Config, section: str, **defaults: Any) -> Config:
    """Set those of `defaults` whose keys the user has not written."""
    written = getattr(config, section).model_fields_set
    return config.replace(section, **{key: defaults[key] for key in defaults.keys() - written})


def _with_handover(config: Config, facts: EnvFacts) -> Config:
    """Fill in the `handover` keys, or turn them off if there is no skill to hand over."""
    if 0 < config.ppo.total_steps <= (config.handover.critic_warmup or 0):
        warn("handover.critic_warmup is not below ppo.total_steps, so the policy will not learn.")
    if needs_handover_defaults(config):
        written = config.handover.model_dump(exclude_none=True)
        return config.replace("handover", **handover_defaults(config, facts.new_env) | written)
    is_on = any(config.handover.model_dump().values())
    if config.starts_trained or config.origin.resuming or not is_on:
        return config
    warn("The handover keys have no effect: pretrain.data and run.init_from are null.")
    return config.model_copy(update={"handover": HandoverConfig()})


def _with_nature_cnn(config: Config, facts: EnvFacts) -> Config:
    """Give the Nature CNN to each of the policy and the critic that reads a large image.

    Where `network.encoders` serves those images, it gets the dense layer alone.
    """
    network = config.network
    layers = NATURE_CNN if config.ppo.defaults == 1 else padded_nature_cnn(facts.camera_sides)
    policy, value = (
        layers[-1:] if role in facts.roles_with_encoded_camera else layers
        for role in ("policy", "value")
    )
    own_critic = network.value is not None or network.value_activation or network.value_layer_norm
    shared = not own_critic and network.policy_keys == network.value_keys
    config = fill(config, "network", shared=shared, activation="relu")
    if "policy" in facts.roles_without_camera:
        return config.replace("network", value=network.value or value)
    if "value" in facts.roles_without_camera and network.value is None:
        config = config.replace("network", value=network.policy)
    elif value != policy and network.value is None:
        config = config.replace("network", value=value)
    return config.replace("network", policy=policy)


def _with_learning_defaults(config: Config, facts: EnvFacts) -> Config:
    """Choose the rollout, the minibatch, the rate and the bonus for these spaces and budget."""
    plain = not facts.large_images and config.network.memory is None
    if config.ppo.recompute_advantages is None:
        config = config.replace("ppo", recompute_advantages=plain)
    if facts.large_images:  # Schulman et al. 2017, as later tuned for Atari
        short = config.ppo.defaults >= 2 and config.ppo.total_steps <= _SHORT_IMAGE_RUN
        rate = ScheduleConfig(initial_value=1e-3 if short else 2.5e-4)
        return fill(config, "ppo", minibatch_size=256, epochs=4, learning_rate=rate)
    if not plain:
        return config
    samples, initial = (1024, 1e-3) if config.ppo.total_steps <= _SHORT_RUN else (2048, 5e-4)
    if not facts.continuous:
        initial *= 2
        bonus = ScheduleConfig(initial_value=0.02)
        config = fill(config, "ppo", gae_lambda=0.8 if facts.tabular else 0.9, entropy_coef=bonus)
    elif config.ppo.defaults >= 2 and config.ppo.total_steps > _SHORT_RUN and not facts.simulator:
        features = facts.features * config.env.markov_length
        for section, keys in control_defaults(config, facts.box_actions, features).items():
            config = fill(config, section, **keys)
    steps = max(samples // config.env.num_envs, _LEAST_ROLLOUT_STEPS)
    rate = ScheduleConfig(initial_value=initial)
    config = fill(config, "ppo", rollout_steps=steps, learning_rate=rate)
    size = max(config.rollout_size * facts.samples_per_step // _MINIBATCHES, _LEAST_MINIBATCH)
    return fill(config, "ppo", minibatch_size=2 ** (size.bit_length() - 1))  # rounded down


def _sequence_length(config: Config) -> int:
    """Choose or check the sequence length, which must fit a rollout and divide a minibatch."""
    ppo = config.ppo
    size, length = ppo.minibatch_size, ppo.sequence_length
    if length is None:
        length = min(_SEQUENCE_LENGTH, ppo.rollout_steps, size)
        length = next((n for n in range(length, length // 2, -1) if size % n == 0), length)
    if length > ppo.rollout_steps:
        message = f"{length} is more than ppo.rollout_steps ({ppo.rollout_steps})"
        raise ConfigError(message, "ppo.sequence_length")
    if size % length:
        raise ConfigError(
            f"with memory, a minibatch holds whole sequences, but {size} is not a multiple of "
            f"ppo.sequence_length ({length})",
            "ppo.minibatch_size",
        )
    return length


def _warn_of_idle_keys(config: Config, facts: EnvFacts) -> None:
    """Warn of each key that is changed from its default although what it `Needs` is missing."""
    is_met = {
        Needs.BOX_ACTIONS: facts.continuous,
        Needs.GAUSSIAN: not facts.continuous or config.ppo.distribution != "beta",
        Needs.MEMORY: config.network.memory is not None,
        Needs.DEMONSTRATIONS: config.pretrain.data is not None,
        Needs.STACK: config.env.markov_length > 1,
        Needs.NORMALIZER: facts.normalizable and config.ppo.normalize_observations is not False,
        Needs.PRIORITIES: config.ppo.priority_exponent > 0,
        Needs.TEXT: facts.text,
        Needs.CHANNELS: facts.channels,
        Needs.BYTE_IMAGE: facts.byte_images,
        Needs.NORMALIZABLE: facts.normalizable,
    }
    for need in Needs:
        for key in all_keys():
            if key.has(need) and not is_met[need]:
                value = value_at(config, key.name)
                if value and value != key.field.default:
                    warn(f"{key.name} has no effect: {need.value}.", IdleKeyWarning)
