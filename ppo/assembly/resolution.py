"""Settling the keys that depend on the env, so that the saved config repeats the run."""

import math
from pathlib import Path
from typing import NamedTuple

from gymnasium import spaces

from ppo.config.defaults.resolve import EnvFacts, fill, resolve_defaults
from ppo.config.keys import Config
from ppo.config.reading.text_files import read_text
from ppo.config.references import is_importable, reference_to
from ppo.envs.backend import Backend
from ppo.envs.making.builder import EnvSource
from ppo.envs.making.registry import find_env
from ppo.envs.simulators.task import Task
from ppo.envs.survey import survey_text
from ppo.errors import ConfigError, warn
from ppo.spaces.actions import raw_size
from ppo.spaces.branches import find_branches
from ppo.spaces.images import ImageAxes, ImageTransform
from ppo.spaces.kinds import AnyText, Space, is_byte_image, is_normalizable, is_text
from ppo.spaces.layout import Layout, is_below
from ppo.spaces.mask_format import MASK_KEY
from ppo.spaces.privileged import privileged_keys
from ppo.spaces.vocabulary import Vocabulary, split_words
from ppo.system.ranks import Ranks
from ppo.system.seeding import Stream, derive_seed

_MINIGRID_SYMBOLS = 11  # its kinds of object; there are fewer colours and states
_MINIGRID_LARGEST_SIDE = 35


def resolve_num_envs(config: Config, source: EnvSource | None, ranks: int) -> Config:
    """Give a simulator's task as many envs as suit its device, unless `env.num_envs` is written."""
    if source is not None or "num_envs" in config.env.model_fields_set:
        return config
    task = find_env(config)
    if not isinstance(task, Task):
        return config
    return config.replace("env", num_envs=task.usual_count * ranks)


def name_env(config: Config, envs: Backend, source: EnvSource | None) -> Config:
    """Record an env that was passed from Python in `env.id`."""
    if source is None:
        return config
    reference, located = reference_to(source, config)
    if is_importable(reference):
        return located.replace("env", id=reference)
    return config.replace("env", id=f"<{envs.env_name}>")


class PolicySpaces(NamedTuple):
    """What one policy gets of an env."""

    observation_space: Space
    action_space: Space
    samples_per_step: int = 1  # of one env


def resolve_spaces(
    config: Config, envs: Backend, ranks: Ranks, new_env: bool, own: PolicySpaces | None = None
) -> Config:
    """Fill in the keys that depend on the spaces: the env's, or in a game a policy's `own`.

    `new_env` is as in `EnvFacts`.
    """
    own = own or PolicySpaces(envs.observation_space, envs.action_space)
    observed, acted = Layout(own.observation_space), Layout(own.action_space)
    config = _hide_privileged_parts(config, own.observation_space)
    if envs.is_simulator:
        config = _fit_to_simulator(config, envs, ranks.size)
    transform = ImageTransform(own.observation_space, config.env, config.network)
    layout = Layout(transform.space)
    parts, encoded = layout.parts, find_branches(layout, config.network.encoders)
    seen = {role: _images_seen_by(role, transform.images, config) for role in ("policy", "value")}
    sides = [min(image.size) for images in seen.values() for image in images.values()]
    large = {
        role: {n for n, axes in images.items() if axes.is_large} for role, images in seen.items()
    }
    if config.network.is_first_revision:  # whose conv layers are for all images or for none
        sides = [min((min(image.size) for image in transform.images.values()), default=0)]
    boxes = [part for part in acted.parts.values() if isinstance(part, spaces.Box)]
    facts = EnvFacts(
        continuous=bool(boxes),
        box_actions=max(sum(map(raw_size, boxes)), 1),
        features=sum(math.prod(part.shape or ()) for part in parts.values()),
        tabular=all(isinstance(part, spaces.Discrete) for part in parts.values()),
        normalizable=any(is_normalizable(part) for n, part in parts.items() if n not in encoded),
        byte_images=any(map(is_byte_image, parts.values())),
        text=any(map(is_text, parts.values())),
        image_side=max(sides, default=0),
        camera_sides=tuple(
            side for role, names in large.items() for n in names for side in seen[role][n].size
        ),
        symbols=_MINIGRID_SYMBOLS if _is_minigrid(observed) else 0,
        time_limit=envs.time_limit,
        simulator=envs.is_simulator,
        new_env=new_env,
        roles_without_camera=tuple(role for role, names in large.items() if not names),
        roles_with_encoded_camera=tuple(
            role for role, names in large.items() if names and names <= encoded.keys()
        ),
        channels=any(len(part.shape or ()) > 2 for part in observed.parts.values()),
        samples_per_step=own.samples_per_step,
    )
    config = resolve_defaults(config.replace("env", num_envs=envs.num_envs * ranks.size), facts)
    share(
        config.ppo.minibatch_size, "ppo.minibatch_size", ranks.size, config.ppo.sequence_length or 1
    )
    return _resolve_text(config, envs, ranks) if facts.text else config


def record_eval_env(config: Config, eval_env: EnvSource, env: EnvSource | None) -> Config:
    """Name an evaluation env from Python, so that a resume and `ppo evaluate` score on it too."""
    env_id = None
    if eval_env is not env:
        env_id, located = reference_to(eval_env, config)
        if is_importable(env_id):
            config = located
        else:
            name = getattr(eval_env, "__name__", type(eval_env).__name__).strip("<>")
            env_id = f"<{name}>"
    return config.replace("eval", env=config.eval.env.model_copy(update={"id": env_id}))


def resolve_masks(config: Config, envs: Backend) -> Config:
    """Record where a reset has shown the action masks to be. Without masks, "auto" stays."""
    reader = envs.mask_reader
    if reader.found and not reader.active:
        warn(reader.describe_unused())
    return config.replace("env", action_mask=reader.source) if reader.active else config


def share(total: int, key: str, ranks: int, unit: int = 1) -> int:
    """Return one rank's part of the envs or of a minibatch, in whole multiples of `unit`."""
    if total % (ranks * unit):
        sequences = f", in sequences of {unit}" if unit > 1 else ""
        raise ConfigError(f"{total} cannot be split among {ranks} ranks{sequences}", key)
    return total // ranks


def _hide_privileged_parts(config: Config, space: Space) -> Config:
    """Keep the critic's part of an observation from the policy, unless `policy_keys` is written."""
    privileged = privileged_keys(space)
    if not privileged or "policy_keys" in config.network.model_fields_set or config.origin.resuming:
        return config
    assert isinstance(space, spaces.Dict)
    is_mask = config.env.action_mask in ("auto", "observation")  # which no network reads by default
    hidden = [*privileged, MASK_KEY] if is_mask else privileged
    if config.network.shared:
        warn(
            f"With network.shared, nothing reads the privileged part {privileged[0]!r} of the "
            "observation. Set network.shared=false to give it to the critic, or list the parts to "
            "read in network.policy_keys."
        )
    return config.replace("network", policy_keys=[str(k) for k in space.spaces if k not in hidden])


def _fit_to_simulator(config: Config, envs: Backend, ranks: int) -> Config:
    """Let evaluation borrow all of a simulator's envs. Warn if they are not as many as written."""
    if "num_envs" in config.env.model_fields_set and config.env.num_envs != envs.num_envs * ranks:
        warn(
            f"env.num_envs is {config.env.num_envs}, but the simulator was built with "
            f"{envs.num_envs} envs, and those are used. A function does not get env.num_envs; "
            "give it the number in env.kwargs."
        )
    if config.eval.env.written_key is not None:
        return config
    return fill(config, "eval", source="training", episodes=envs.num_envs)


def _images_seen_by(
    role: str, images: dict[str, ImageAxes], config: Config
) -> dict[str, ImageAxes]:
    """Return the images that the "policy" or the "value" function reads."""
    network = config.network
    keys = network.policy_keys if role == "policy" or network.shared else network.value_keys
    return {
        name: image
        for name, image in images.items()
        if keys is None or any(is_below(name, key) for key in keys)
    }


def _is_minigrid(layout: Layout) -> bool:
    """Recognise MiniGrid, which declares its grid as an image, by the `mission` beside it."""
    image = layout.parts.get("image")
    return (
        image is not None
        and is_byte_image(image)
        and max(image.shape or ()) <= _MINIGRID_LARGEST_SIDE
        and isinstance(layout.parts.get("mission"), AnyText)
    )


def _resolve_text(config: Config, envs: Backend, ranks: Ranks) -> Config:
    """Settle the vocabulary and the longest text, from a file or by playing some episodes."""
    network = config.network
    given, length = network.vocabulary, network.max_tokens
    if isinstance(given, str):
        given = [line for line in read_text(Path(given), "network.vocabulary").splitlines() if line]
        given = given if network.tokens == "characters" else " ".join(given).split()
    if given is None or length is None:
        words = network.tokens == "words"
        split = (lambda text: split_words(text.lower())) if words else list
        tokens, longest = survey_text(envs, derive_seed(config.run.seed, Stream.SURVEY), split)
        everyones = ranks.gather((tokens, longest))
        tokens, longest = set().union(*(t for t, _ in everyones)), max(n for _, n in everyones)
        for part in envs.observation_layout.parts.values():
            if isinstance(part, spaces.Text) and not words:
                tokens |= part.character_set
        given = sorted(tokens) if given is None else given
        length = length or longest + longest // 2 + 2  # room for what the survey missed
    return config.replace("network", vocabulary=list(Vocabulary(given)), max_tokens=length)
