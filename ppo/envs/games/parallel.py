"""Driving a PettingZoo `ParallelEnv`, in which all agents act at once."""

from collections.abc import Mapping
from typing import Any

from ppo.envs.backends.conventions import describe_result
from ppo.envs.games.game import AgentId, Game
from ppo.errors import PPOError

_STEP_RULE = (
    "PettingZoo's rule: step() returns five dicts by agent: observations, rewards, terminations, "
    "truncations and infos."
)
_RESET_RULE = "PettingZoo's rule: reset() returns two dicts by agent: observations and infos."


class ParallelGame(Game):
    """One step is one call of the env's `step`."""

    def _start(self, seed: int | None) -> None:
        result = self.env.reset(seed=seed)
        if isinstance(result, Mapping):  # as before PettingZoo 1.23
            result = result, {}
        if not _begins_with_dicts(result, count=2, dicts=1):
            raise PPOError(f"Env {self._number} returned {describe_result(result)}. {_RESET_RULE}")
        observations, infos = result[0], _by_agent(result[1])
        for agent in self._agents():
            self._note_turn(agent, observations.get(agent), infos.get(agent))
        self._note_state()

    def _play(self, actions: dict[AgentId, Any]) -> None:
        acted = list(actions)  # the env may edit the dict
        result = self.env.step(actions)
        if not _begins_with_dicts(result, count=5, dicts=2):
            raise PPOError(f"Env {self._number} returned {describe_result(result)}. {_STEP_RULE}")
        observations, rewards, terminations, truncations, infos = result
        infos, present = _by_agent(infos), self._agents()
        for agent in acted:
            if agent not in rewards:
                raise self._breach(
                    agent, "has acted, but has no reward", "each agent that acted gets one, even 0"
                )
        for agent, reward in rewards.items():
            self._note_reward(agent, reward)
        needs_state = False
        # Those that have just left `env.agents` are in the dicts for the last time.
        for agent in dict.fromkeys([*acted, *present]):
            terminated, truncated = self._ends(agent, terminations, truncations)
            seen = observations.get(agent), infos.get(agent)
            if self._has_ended[self._row(agent)]:
                is_listed = isinstance(terminations, Mapping) and agent in terminations
                if terminated or truncated or not is_listed:
                    continue  # the env has only left it in env.agents
            if terminated or truncated:
                self._note_end(agent, *seen, terminated, truncated)
            elif agent in present:
                self._note_turn(agent, *seen)
            else:
                raise self._breach(
                    agent,
                    "has left env.agents, but is neither terminated nor truncated",
                    "the step in which an agent leaves sets one of the two for it",
                )
            needs_state |= not terminated
        if needs_state:
            self._note_state()

    def _agents(self) -> dict[AgentId, None]:
        """Return the agents that are in the game, in their order."""
        if (agents := getattr(self.env, "agents", None)) is None:
            raise PPOError(
                f"Env {self._number} has no `agents`. PettingZoo's rule: reset() sets env.agents "
                "to the list of the agents that are in the game."
            )
        return dict.fromkeys(agents)


def _begins_with_dicts(result: Any, count: int, dicts: int) -> bool:
    """Whether a result has `count` values, of which the first `dicts` are mappings."""
    fits = isinstance(result, tuple | list) and len(result) == count
    return fits and all(isinstance(value, Mapping) for value in result[:dicts])


def _by_agent(infos: Any) -> Mapping[AgentId, Any]:
    return infos if isinstance(infos, Mapping) else {}
