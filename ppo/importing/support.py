"""Which SB3 models can be converted: those of PPO that hold none of their author's code."""

import re
from collections.abc import Mapping
from typing import Any

from ppo.errors import ConfigError
from ppo.importing.pickles import Call
from ppo.policy.layers import ACTIVATIONS

_PLAIN_POLICIES = ("stable_baselines3.common.policies", "stable_baselines3.ppo.policies")
_MASKED_POLICIES = "sb3_contrib.common.maskable.policies"
_STOCK_EXTRACTORS = [
    f"stable_baselines3.common.torch_layers.{name}"
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
# A file does not name its algorithm, but the module of its policy or one of its attributes tells.
_ALGORITHM_OF_MODULE = {
    "recurrent": "RecurrentPPO",
    "dqn": "DQN",
    "qrdqn": "QR-DQN",
    "sac": "SAC",
    "td3": "TD3 or DDPG",
    "tqc": "TQC",
    "crossq": "CrossQ",
    "ars": "ARS",
}
_OTHER_WAY = (
    "To carry its skill over, save its episodes as demonstrations, and clone them with "
    "pretrain.data"
)


def require_stock_ppo(data: Mapping[str, Any], policy_class: Call) -> bool:
    """Raise a ConfigError that names what cannot be converted. Returns whether it is masked."""
    module = str(data["policy_class"].get("__module__"))
    if (algorithm := _algorithm(data, module)) != "PPO":
        raise ConfigError(
            f"this is a model of {algorithm}, and only PPO and MaskablePPO are converted. "
            f"{_OTHER_WAY}"
        )
    if module not in (*_PLAIN_POLICIES, _MASKED_POLICIES):
        name = policy_class.name
        match policy_class.arguments:  # a class from a script is pickled as a call that makes it
            case (_, str(own_name), *_):
                name = own_name
        raise _custom("policy", f"{module}.{name}")
    kwargs = data.get("policy_kwargs") or {}
    extractor = _class_name(kwargs.get("features_extractor_class", _STOCK_EXTRACTORS[0]))
    if extractor not in _STOCK_EXTRACTORS:
        raise _custom("features extractor", extractor)
    activation_of(kwargs)
    return module == _MASKED_POLICIES


def activation_of(policy_kwargs: Mapping[str, Any]) -> str:
    """Return our name for a model's `activation_fn`."""
    if "activation_fn" not in policy_kwargs:
        return "tanh"
    saved = _class_name(policy_kwargs["activation_fn"])
    for name, kind in ACTIVATIONS.items():
        if saved == f"{kind.__module__}.{kind.__name__}":
            return name
    raise _custom("activation", saved)


def _algorithm(data: Mapping[str, Any], module: str) -> str:
    package, *inner = module.split(".")
    known = [_ALGORITHM_OF_MODULE[name] for name in inner if name in _ALGORITHM_OF_MODULE]
    if known and package in ("stable_baselines3", "sb3_contrib"):
        return known[0]
    if "clip_range" in data:
        return "PPO"
    if "cg_max_steps" in data:
        return "TRPO"
    return "A2C" if "n_steps" in data and "vf_coef" in data else "another algorithm"


def _class_name(text: Any) -> str:
    """Return `a.B` for the text "<class 'a.B'>", and any other text as it is."""
    match = re.fullmatch(r"<class '(.*)'>", str(text))
    return match[1] if match else str(text)


def _custom(kind: str, name: str) -> ConfigError:
    return ConfigError(
        f"its {kind}, {name:.200}, is custom code, which cannot be converted. {_OTHER_WAY}"
    )
