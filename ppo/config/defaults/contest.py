"""The defaults of a game in which teams play against one another. See docs/defaults.md."""

from typing import Any

from ppo.config.keys import Config

_GAMES, _GAMES_IN_A_SHORT_RUN, _SHORT_RUN = 100, 20, 100_000


def contest_defaults(config: Config, continuous: bool) -> dict[str, dict[str, Any]]:
    """Return the defaults by section."""
    # A policy that stops exploring meets only its own favourite lines, and forgets the others.
    ppo = {} if continuous else {"entropy_coef": 0.1}
    is_short = config.ppo.total_steps < _SHORT_RUN
    return {"ppo": ppo, "eval": {"episodes": _GAMES_IN_A_SHORT_RUN if is_short else _GAMES}}
