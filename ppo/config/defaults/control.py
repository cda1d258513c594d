"""The defaults of long runs with Box actions (continuous control). See docs/defaults.md."""

from typing import Any

from ppo.config.keys import Config
from ppo.config.schedule_keys import ScheduleConfig

_CRITIC_KEYS = {"policy", "value", "shared", "activation", "encoders"}
_FEW_FEATURES = 64  # with many more, the larger critic does worse than the usual one


def control_defaults(config: Config, actions: int, features: int) -> dict[str, dict[str, Any]]:
    """Return the defaults by section, for so many numbers in an action and in a state.

    A default that would change what a written key means is left out.
    """
    written = config.ppo.model_fields_set
    ppo: dict[str, Any] = {
        "std": ScheduleConfig(
            decay_type="trainable", initial_value=_within(2.4 / actions, 0.5, 0.8)
        ),
        # One reward judges all the numbers of an action, so with more it says less of each.
        "gamma": _within(1 - actions / 600, 0.99, 0.995),
        "gae_lambda": _within(1 - actions / 40, 0.8, 0.95),
    }
    if not written & {"gamma", "gae_lambda"}:
        ppo["extend_horizon"] = True
    if "learning_rate" not in written:
        ppo |= {"kl_budget": 0.03, "value_learning_rate": ScheduleConfig(initial_value=1e-3)}
        if not (config.starts_trained or config.network.encoders):  # which may be trained already
            ppo["weight_decay"] = _within(0.003 * features, 0, 0.3)
    network = {}
    if features <= _FEW_FEATURES and not config.network.model_fields_set & _CRITIC_KEYS:
        network = {"value": [128, 128], "value_activation": "relu", "value_layer_norm": True}
    return {"ppo": ppo, "network": network}


def _within(value: float, low: float, high: float) -> float:
    return round(min(max(value, low), high), 3)
