"""The optional dependencies."""

import importlib.util

from ppo.errors import ConfigError

_PACKAGES = {
    "atari": "ale-py opencv-python-headless",
    "box2d": '"gymnasium[box2d]"',
    "brax": "brax",
    "envpool": "envpool",
    "isaaclab": "isaaclab",
    "maniskill": "mani_skill",
    "minigrid": "minigrid",
    "mjlab": "mjlab",
    "mujoco": '"gymnasium[mujoco]"',
    "onnx": "onnx onnxruntime onnxscript",
    "playground": "playground",
    "plot": 'matplotlib "gymnasium[classic-control]"',
    "sweep": "optuna",
}


def require(module: str, extra: str, user: str, key: str | None = None) -> None:
    """Raise a ConfigError with the install command if `user` needs a module that is missing."""
    if importlib.util.find_spec(module) is None:
        raise ConfigError(
            f'{user} needs the {extra} extra. Install it with: pip install ".[{extra}]" in a '
            f"ppo checkout, or pip install {_PACKAGES[extra]}",
            key,
        )
