"""The optional dependencies."""

import importlib.util
import os

from ppo.errors import ConfigError

_PACKAGES = {
    "atari": "ale-py opencv-python-headless",
    "box2d": '"gymnasium[box2d]"',
    "brax": "brax",
    "envpool": "envpool",
    "isaaclab": "isaaclab",
    "maniskill": "mani_skill",
    "minari": '"minari[hdf5]"',
    "minigrid": "minigrid",
    "mjlab": "mjlab",
    "mlflow": "mlflow",
    "mujoco": '"gymnasium[mujoco]"',
    "onnx": "onnx onnxruntime onnxscript",
    "pettingzoo": "pettingzoo mpe2",
    "playground": "playground",
    "plot": 'matplotlib "gymnasium[classic-control]"',
    "sweep": "optuna",
    "wandb": "wandb",
}


def require(module: str, extra: str, user: str, key: str | None = None) -> None:
    """Raise a ConfigError with the install command if `user` needs a module that is missing."""
    spec = importlib.util.find_spec(module)
    # Any folder can be imported, such as the one named wandb in which W&B keeps its logs.
    if spec is None or (os.path.isdir(module) and spec.origin is None):
        raise ConfigError(
            f'{user} needs the {extra} extra. Install it with: pip install ".[{extra}]" in a '
            f"ppo checkout, or pip install {_PACKAGES[extra]}",
            key,
        )
