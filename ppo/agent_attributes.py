"""Saving what a subclass keeps in its attributes, other than modules."""

import os
from typing import TYPE_CHECKING, Any

from gymnasium import Space
from torch import nn

from ppo.config.section import Section
from ppo.errors import PPOError
from ppo.records.checkpoints import portable
from ppo.records.plain import from_plain, to_plain

if TYPE_CHECKING:
    from ppo.trainer import PPO

# The attributes of a plain PPO.
BUILT_IN = frozenset(
    """action_space collector config descent device engine evaluator hardware iteration
    learning_rates observation_space optimizer options owned policy reward_scaler run_dir samples
    saved_run scheduled steps _engine_choice _review _rollbacks _stopping""".split()  # noqa: SIM905
)
_CONSTANTS = (bool, int, float, str, type(None), os.PathLike, Section, Space)


class AgentAttributes:
    """Make it once `on_train_start` has run.

    A number or text that is still what it was then is left out. A resumed run computes it afresh,
    and so follows an option that has been overridden.
    """

    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self._initial = {n: v for n, v in self._own().items() if isinstance(v, _CONSTANTS)}

    def state_dict(self) -> dict[str, Any]:
        saved, unsaved = {}, []
        for name, value in self._own().items():
            if name in self._initial and self._initial[name] is value:
                continue
            try:
                saved[name] = portable(to_plain(value), name)
            except (TypeError, PPOError, RecursionError):
                if not callable(value):
                    unsaved.append(f"self.{name} (a {type(value).__name__})")
        return {"saved": saved, "unsaved": unsaved}

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Returns what could not be brought back."""
        lost, own = list(state["unsaved"]), vars(self._agent)
        for name, saved in state["saved"].items():
            try:
                own[name] = from_plain(saved, own.get(name))
            except LookupError:
                lost.append(f"self.{name} (which on_train_start does not create)")
        return lost

    def _own(self) -> dict[str, Any]:
        agent = vars(self._agent)
        aliases = [agent[name] for name in BUILT_IN & agent.keys()]
        return {
            name: value
            for name, value in agent.items()
            if name not in BUILT_IN
            and not isinstance(value, nn.Module | nn.Parameter)
            and (isinstance(value, _CONSTANTS) or not any(value is each for each in aliases))
        }
