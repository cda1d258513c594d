"""The keys of `ppo.critics`, which declares further reward streams."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from ppo.config.scalars import Fraction
from ppo.config.schedule_keys import Schedule
from ppo.config.section import Section
from ppo.config.value_types import ByName
from ppo.errors import ConfigError


class CriticConfig(Section):
    """One further reward stream, and how its return is estimated."""

    info_key: str | None = None
    """The `info` key that holds the stream; dots reach into nested dicts. Null: a subclass's
    `compute_critic_rewards` supplies it."""
    weight: Schedule = 0.0
    """What one unit of the stream is worth in the env's reward: -1 makes it a cost. At 0 it does
    not enter the policy's loss."""
    gamma: Fraction | None = None
    """Discount per agent step; null: as `ppo.gamma`."""
    gae_lambda: Fraction | None = None
    """GAE's λ; null: as `ppo.gae_lambda`."""
    normalize_rewards: bool | None = None
    """Let the head learn returns that are divided by their running std, which leaves the meaning of
    `weight` as it is; null: as `ppo.normalize_rewards`."""
    episodic: bool = True
    """Whether the return ends with the episode. If not, it runs on into the next one."""
    bootstrap: bool = True
    """Whether an episodic return counts what would have followed a time limit."""

    @model_validator(mode="after")
    def _check_bootstrap(self) -> Self:
        if not self.episodic and not self.bootstrap:
            message = "has no meaning with episodic: false, since that return never ends"
            raise ConfigError(message, "bootstrap")
        return self


def _check_names(critics: dict[str, CriticConfig]) -> dict[str, CriticConfig]:
    for name in critics:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(
                f"a name holds only letters, digits, _ and -, unlike {name!r:.80}. A dotted info "
                "key goes in info_key"
            )
    return dict(sorted(critics.items()))  # so that their order in a file changes no sum


CriticConfigs = Annotated[ByName[CriticConfig], AfterValidator(_check_names)]


def weight_name(critic: str) -> str:
    """Return the name under which `PPO.scheduled` holds a critic's weight."""
    return f"{critic}_weight"
