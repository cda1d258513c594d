"""Reading a Minari dataset as named arrays with a row per step."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppo.errors import ConfigError
from ppo.pretraining.npz_format import Steps, require_memory
from ppo.spaces.layout import array_name
from ppo.system.extras import require


def read_minari(source: str) -> Steps:
    """Read a dataset from its folder, or by its id from Minari's own. Nothing is downloaded."""
    require("minari", "minari", "A Minari dataset")
    columns: dict[str, list[NDArray[Any]]] = defaultdict(list)
    size = 0
    try:
        for episode in _open(source).iterate_episodes():
            for name, array in _steps_of(episode).items():
                columns[name].append(array)
                size += array.nbytes
            require_memory(size)
    except ConfigError:
        raise
    except Exception as error:  # whatever Minari or its storage raises
        raise ConfigError(f"cannot be read by Minari: {type(error).__name__}: {error}") from None
    return {name: np.concatenate(columns.pop(name)) for name in list(columns)}


def _open(source: str) -> Any:
    import minari

    if (folder := Path(source)).is_dir():
        return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
    try:
        return minari.load_dataset(source, download=False)
    except FileNotFoundError:
        raise ConfigError(
            "is neither a file nor a Minari dataset on this machine. To fetch a dataset, run: "
            f"minari download {source}"
        ) from None


def _steps_of(episode: Any) -> Steps:
    """Return an episode's steps. Minari also keeps the observation and `info` after the last."""
    count = len(episode)
    steps = dict(_parts("observations", episode.observations)) | dict(
        _parts("actions", episode.actions)
    )
    if isinstance(masks := (episode.infos or {}).get("action_mask"), np.ndarray):
        steps["action_masks"] = masks
    steps["truncated"] = np.arange(count) == count - 1
    return {name: array[:count] for name, array in steps.items()}


def _parts(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the arrays in nested dicts and tuples, by their dotted names."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _parts(array_name(name, str(key)), part)
    else:
        yield name, np.asarray(value)
