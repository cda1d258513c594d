"""Saving what a subclass keeps in its attributes, other than modules."""

import os
from typing import TYPE_CHECKING, Any

from gymnasium import Space
from torch import Tensor, nn

from ppo.config.section import Section
from ppo.errors import PPOError
from ppo.records.checkpoints import portable
from ppo.records.serialization import from_plain, to_plain

if TYPE_CHECKING:
    from ppo.trainer import PPO

# The attributes of a plain PPO.
BUILT_IN = frozenset(
    """action_space collector config descent device engine evaluator hardware iteration
    learning_rates observation_space optimizer options owned policy reward_scaler run_dir samples
    saved_run scheduled steps _engine_choice _review _rollbacks _stopping""".split()  # noqa: SIM905
)
_SETTINGS = (os.PathLike, Section, Space)  # never state, so they are simply made again


class AgentAttributes:
    """Make it once `on_train_start` has run."""

    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self._initial, _ = self._read()

    def state_dict(self) -> dict[str, Any]:
        saved, unsaved = self._read()
        unchanged = [
            name
            for name in saved
            if name in self._initial and _same(saved[name], self._initial[name])
        ]
        return {"saved": saved, "unsaved": unsaved, "unchanged": unchanged}

    def load_state_dict(self, state: dict[str, Any], same_config: bool) -> list[str]:
        """Returns what could not be brought back.

        Under another config, what training has not changed stays as it has just been computed. So
        a copy of an option follows its override.
        """
        lost, own = list(state["unsaved"]), vars(self._agent)
        for name, saved in state["saved"].items():
            if same_config or name not in state["unchanged"] or name not in own:
                try:
                    own[name] = from_plain(saved, own.get(name))
                except LookupError:
                    lost.append(f"self.{name} (which on_train_start does not create)")
        return lost

    def _read(self) -> tuple[dict[str, Any], list[str]]:
        """Copies of those that can be saved, and descriptions of the others."""
        attributes, saved, unsaved = vars(self._agent), {}, []
        built_in = [attributes[name] for name in BUILT_IN & attributes.keys()]
        for name, value in attributes.items():
            scalar = isinstance(value, int | float | str | None)
            alias = not scalar and any(value is each for each in built_in)
            if (
                name in BUILT_IN
                or alias
                or isinstance(value, (nn.Module, nn.Parameter, *_SETTINGS))
            ):
                continue
            try:
                saved[name] = portable(to_plain(value), name)
            except (TypeError, PPOError, RecursionError):
                if not callable(value):
                    unsaved.append(f"self.{name} (a {type(value).__name__})")
        return saved, unsaved


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return _same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first.equal(second) if isinstance(first, Tensor) else first == second)
