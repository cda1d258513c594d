"""All that training needs to go on, to and from a checkpoint."""

from typing import TYPE_CHECKING, Any

import torch

from ppo.config.keys import Config
from ppo.envs.backend import NotRestorable
from ppo.policy.loading import load_weights
from ppo.records.serialization import from_plain, to_plain
from ppo.subclassing.attributes import AgentAttributes
from ppo.system.ranks import TEAM
from ppo.system.seeding import random_states, set_random_states

if TYPE_CHECKING:
    from ppo.trainer import PPO


class TrainingState:
    """Make it once the agent is prepared."""

    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self._attributes = AgentAttributes(agent)

    def state_dict(self, inexact: str | None) -> dict[str, Any]:
        """`inexact` says why the envs are not to be saved, if the agent is in mid-iteration."""
        agent = self._agent
        own = {
            "attributes": self._attributes.state_dict(),
            "collector": to_plain(agent.collector.state_dict(episodes=inexact is None)),
            "random": to_plain(random_states()),
            "returns": agent.reward_scaler.returns,
            "fallbacks": [engine.fallback for engine in self._engines()],
        }
        leaders, *others = TEAM.gather(own)
        return leaders | {
            "other_ranks": others,
            "steps": agent.steps,
            "iteration": agent.iteration,
            "stopping": agent._stopping,
            "optimizer": agent.optimizer.state_dict(),
            "learning_rates": agent.learning_rates.state_dict(),
            "schedules": agent.scheduled.state_dict(),
            "modules": agent.owned.state_dict(),
            "rollbacks": agent._rollbacks.count,
            "arithmetic": self._arithmetic(),
            "inexact": inexact,
        }

    def load(self, checkpoint: dict[str, Any], before: Config) -> list[str]:
        """Returns the reasons why the run will not go on exactly as it would have."""
        agent, state = self._agent, checkpoint["training"]
        others = state.get("other_ranks", [])
        same_ranks = len(others) + 1 == TEAM.size
        if not TEAM.leads:  # a new rank must not draw the numbers that rank 0 draws
            state = state | others[TEAM.rank - 1] if same_ranks else state | {"random": None}
        same_length = agent.config.ppo.total_steps == before.ppo.total_steps
        load_weights(agent.policy, checkpoint)
        agent._stopping = same_length and state.get("stopping", False)
        agent._rollbacks.count = state.get("rollbacks", 0)
        same_envs = same_ranks and agent.config.env.num_envs == before.env.num_envs
        returns = agent.reward_scaler.returns
        state["modules"]["reward_scaler"]["returns"] = (
            state.get("returns", returns) if same_envs else returns
        )
        agent.owned.load_state_dict(state["modules"])
        position = agent.steps // agent.config.rollout_size
        agent.learning_rates.load(state["optimizer"], state["learning_rates"], before, position)
        agent.scheduled.load_state_dict(state["schedules"], position)
        if "std" in agent.scheduled and (position or agent.config.ppo.std != before.ppo.std):
            agent.network.set_std(agent.scheduled["std"])

        reasons = []
        if "attributes" in state:
            settings = [
                each.model_dump(exclude={"run", "python_path"}) for each in (agent.config, before)
            ]
            if lost := self._attributes.load_state_dict(
                state["attributes"], settings[0] == settings[1]
            ):
                reasons.append(
                    f"{', '.join(lost)} cannot be saved, which matters if it holds state"
                )
        if problem := self._load_envs(state, same_envs):
            agent.collector.interrupt(agent.steps)
            agent.reward_scaler.returns.zero_()
            reasons.append(f"{problem}, so new episodes begin")
        for engine, cause in zip(self._engines(), state.get("fallbacks", []), strict=False):
            if cause is not None and agent.config.run.engine == "auto":
                engine.use_eager(cause)
        for name, was in state.get("arithmetic", {}).items():
            if (now := self._arithmetic()[name]) != was and agent.steps:
                reasons.append(f"the {name} was {was} and is now {now}, which rounds differently")
        if state.get("random"):  # last, since replaying the envs may draw numbers
            set_random_states(from_plain(state["random"]))
        return list(dict.fromkeys(reason for own in TEAM.gather(reasons) for reason in own))

    def _load_envs(self, state: dict[str, Any], same_envs: bool) -> str | None:
        try:
            if same_envs and "collector" in state:
                self._agent.collector.load_state_dict(from_plain(state["collector"]))
        except NotRestorable as error:
            return str(error)
        changed = None if same_envs else "env.num_envs has changed, or the number of ranks"
        return state["inexact"] or changed

    def _engines(self) -> list[Any]:
        return [self._agent.engine, self._agent.collector.actor.engine]

    def _arithmetic(self) -> dict[str, str]:
        hardware = self._agent.hardware
        return {
            "device": hardware.device.type,
            "engine": "/".join(dict.fromkeys(engine.name for engine in self._engines())),
            "thread count": f"{hardware.threads}/{hardware.acting_threads}",
            "torch version": str(torch.__version__),
            "CPU": torch.backends.cpu.get_cpu_capability(),
        }
