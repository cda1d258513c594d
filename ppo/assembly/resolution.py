"""Settling the keys that depend on the env, so that the saved config repeats the run."""

from pathlib import Path

from gymnasium import spaces

from ppo.config.defaults import EnvFacts, resolve_defaults
from ppo.config.keys import Config
from ppo.config.references import is_importable, reference_to
from ppo.config.text_files import read_text
from ppo.envs.backend import Backend
from ppo.envs.making.builder import EnvSource
from ppo.envs.mask_reader import PLACES
from ppo.envs.survey import survey_text
from ppo.errors import ConfigError, warn
from ppo.spaces.images import ImageTransform, image_size
from ppo.spaces.kinds import AnyText, is_byte_image, is_normalizable, is_text
from ppo.spaces.layout import Layout
from ppo.spaces.vocabulary import Vocabulary, split_words
from ppo.system.ranks import TEAM
from ppo.system.seeding import Stream, derive_seed

_MINIGRID_SYMBOLS = 11  # its kinds of object; there are fewer colours and states
_MINIGRID_LARGEST_SIDE = 35


def resolve_spaces(config: Config, envs: Backend, source: EnvSource | None) -> Config:
    if source is not None:
        reference, located = reference_to(source, config)
        if is_importable(reference):
            config = located.replace("env", id=reference)
        else:
            config = config.replace("env", id=f"<{envs.env_name}>")
    transform = ImageTransform(envs.observation_space, config.env)
    parts = Layout(transform.space).parts
    facts = EnvFacts(
        continuous=any(isinstance(each, spaces.Box) for each in envs.action_layout.parts.values()),
        tabular=all(isinstance(each, spaces.Discrete) for each in parts.values()),
        normalizable=any(map(is_normalizable, parts.values())),
        byte_images=any(map(is_byte_image, parts.values())),
        text=any(map(is_text, parts.values())),
        smallest_image_side=min(
            (min(s) for p in parts.values() if (s := image_size(p))), default=0
        ),
        symbols=_MINIGRID_SYMBOLS if _is_minigrid(envs.observation_layout) else 0,
        time_limit=envs.time_limit,
    )
    config = resolve_defaults(config.replace("env", num_envs=envs.num_envs * TEAM.size), facts)
    share(config.ppo.minibatch_size, "ppo.minibatch_size", config.ppo.sequence_length or 1)
    return _resolve_text(config, envs) if facts.text else config


def resolve_masks(config: Config, envs: Backend) -> Config:
    """Call after a reset. "auto" stays where nothing was found."""
    reader = envs.mask_reader
    if reader.found and not reader.active:
        warn(
            f"The env has {PLACES[reader.found]}, but masks apply only to Discrete and "
            "MultiDiscrete actions, so it is not used. Set env.action_mask=none to accept that."
        )
    return config.replace("env", action_mask=reader.source) if reader.active else config


def share(total: int, key: str, unit: int = 1) -> int:
    """One rank's part of the envs or of a minibatch."""
    if total % (TEAM.size * unit):
        sequences = f", in sequences of {unit}" if unit > 1 else ""
        raise ConfigError(f"{total} cannot be split among {TEAM.size} ranks{sequences}", key)
    return total // TEAM.size


def _is_minigrid(layout: Layout) -> bool:
    """Its grid is declared as pixels from 0 to 255, so only its company gives it away."""
    image = layout.parts.get("image")
    return (
        image is not None
        and is_byte_image(image)
        and max(image.shape or ()) <= _MINIGRID_LARGEST_SIDE
        and isinstance(layout.parts.get("mission"), AnyText)
    )


def _resolve_text(config: Config, envs: Backend) -> Config:
    network = config.network
    given, length = network.vocabulary, network.max_tokens
    if isinstance(given, str):
        given = [line for line in read_text(Path(given), "network.vocabulary").splitlines() if line]
        given = given if network.tokens == "characters" else " ".join(given).split()
    if given is None or length is None:
        words = network.tokens == "words"
        split = (lambda text: split_words(text.lower())) if words else list
        tokens, longest = survey_text(envs, derive_seed(config.run.seed, Stream.SURVEY), split)
        everyones = TEAM.gather((tokens, longest))
        tokens, longest = set().union(*(t for t, _ in everyones)), max(n for _, n in everyones)
        for part in envs.observation_layout.parts.values():
            if isinstance(part, spaces.Text) and not words:
                tokens |= part.character_set
        given = sorted(tokens) if given is None else given
        length = length or longest + longest // 2 + 2  # room for what the survey missed
    return config.replace("network", vocabulary=list(Vocabulary(given)), max_tokens=length)
