"""The defaults of a run whose policy already has a skill. See docs/pretraining.md."""

from typing import Any

from ppo.config.keys import Config
from ppo.config.schedule_keys import ScheduleConfig

_CLONED_STD, _LEAST_INHERITED_STD = 0.2, 0.05
_WARMUP_ROLLOUTS = 10
_MOST_WARMUP_SHARE = 0.1


def needs_handover_defaults(config: Config) -> bool:
    """Whether the hand-over's keys are on by default. A resumed run has settled them already."""
    if config.origin.resuming or not config.starts_trained:
        return False
    return config.pretrain.data is not None or config.ppo.defaults >= 2


def fine_tuning_defaults(config: Config, continuous: bool, new_env: bool) -> dict[str, Any]:
    """Return the `ppo` keys that are gentler than those for learning from scratch.

    In a `new_env` a policy has much to learn, so it keeps the usual rate.
    """
    keys: dict[str, Any] = {"target_kl": 0.02}
    if config.pretrain.data is not None:
        keys["std"] = ScheduleConfig(decay_type="trainable", initial_value=_CLONED_STD)
    if not new_env and "learning_rate" not in config.ppo.model_fields_set:
        keys["learning_rate"] = ScheduleConfig(initial_value=5e-5 if continuous else 2e-4)
        keys["value_learning_rate"] = ScheduleConfig(initial_value=1e-3)
    return keys


def handover_defaults(config: Config, new_env: bool) -> dict[str, Any]:
    """Return the `handover` keys, once the size of a rollout is settled."""
    return {
        "freeze_normalizer": not new_env,
        "critic_warmup": _usual_warmup(config),
        "min_std": _LEAST_INHERITED_STD if config.pretrain.data is None else _CLONED_STD,
    }


def with_warmup_for_new_budget(config: Config, before: Config) -> Config:
    """Size a default warm-up anew, for a run that is resumed before its first update."""
    is_overridden = config.origin.is_overridden("handover.critic_warmup")
    if is_overridden or config.handover.critic_warmup != _usual_warmup(before):
        return config
    return config.replace("handover", critic_warmup=_usual_warmup(config))


def _usual_warmup(config: Config) -> int:
    rollouts = min(_WARMUP_ROLLOUTS, int(_MOST_WARMUP_SHARE * config.iterations))
    return rollouts * config.rollout_size
