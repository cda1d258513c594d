"""Finding the modules that an agent holds, so that they are optimised, moved and saved."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ppo.errors import ConfigError, PPOError

if TYPE_CHECKING:
    from ppo.trainer import PPO


class AgentModules:
    """Every module or parameter in an attribute of the agent, alone or in a list or dict."""

    def __init__(self, agent: "PPO") -> None:
        self._agent = agent
        self._network_keys = set(agent.network.state_dict())
        self._adopted: set[torch.Tensor] = set()
        self._buffers: list[torch.Tensor] | None = None

    @property
    def can_change(self) -> bool:
        """Whether the user's code runs between two updates; in a plain PPO none does."""
        agent = self._agent
        replaced = any(callable(getattr(type(agent), name, None)) for name in vars(agent))
        return replaced or not is_plain(type(agent))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Move everything to the agent's device, and group it for an optimizer."""
        agent, network = self._agent, self._agent.network
        if changed := set(network.state_dict()) ^ self._network_keys:
            raise PPOError(
                f"{min(changed)} was added to or removed from the network after it was built, so "
                "load_policy could not rebuild it. Set network_class to a subclass of ActorCritic, "
                "or keep the module in an attribute of the agent."
            )
        for _, part in self._added():
            if isinstance(part, nn.Module):
                part.to(agent.device)
            elif part.device != network.device:
                moved = nn.Parameter(part.detach().to(agent.device), part.requires_grad)
                torch.utils.swap_tensors(part, moved)
        parameters = self._parameters()
        self._adopted = set(parameters)
        critic, rates = set(network.value_parameters()), agent.config.initial_learning_rates
        return [
            {
                "name": "policy",
                "lr": rates[0],
                "params": [p for p in parameters if p not in critic],
            },
            {"name": "value", "lr": rates[1], "params": [p for p in parameters if p in critic]},
        ]

    def buffers(self) -> list[torch.Tensor]:
        """Every buffer, which a failed update must get back along with the weights."""
        if self._buffers is None or self.can_change:
            self._buffers = [each for module in self.verified() for each in module.buffers()]
        return self._buffers

    def common_tensors(self) -> Iterator[torch.Tensor]:
        """What all ranks hold alike: everything but the running returns of their own envs."""
        yield from self._parameters()
        yield from (
            each for each in self.buffers() if each is not self._agent.reward_scaler.returns
        )

    def verified(self) -> list[nn.Module]:
        """All modules. One that came too late for the optimizer would silently never learn."""
        parts = [("network", self._agent.network), *self._added()]
        for name, part in parts:
            if not self._adopted.issuperset(_parameters_of(part)):
                raise PPOError(
                    f"self.{name} has parameters that were created after the optimizer was built. "
                    "Create them in __init__ or on_train_start, before any use of self.optimizer."
                )
        return [part for _, part in parts if isinstance(part, nn.Module)]

    def state_dict(self) -> dict[str, Any]:
        """The state of all but the policy, by attribute name."""
        return {
            name: part.state_dict() if isinstance(part, nn.Module) else part
            for name, part in self._added()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        parts = dict(self._added())
        try:
            if differing := parts.keys() ^ state.keys():
                raise RuntimeError(
                    f"self.{min(differing)} is in only one of them. Create modules in __init__ or "
                    "on_train_start"
                )
            for name, part in parts.items():
                if isinstance(part, nn.Module):
                    part.load_state_dict(state[name])
                else:
                    part.detach().copy_(state[name].view_as(part))
        except RuntimeError as error:
            raise ConfigError(f"the saved agent does not fit this one: {error}") from None

    def _parameters(self) -> list[torch.Tensor]:
        parts = [self._agent.network, *(part for _, part in self._added())]
        return list(dict.fromkeys(each for part in parts for each in _parameters_of(part)))

    def _added(self) -> Iterator[tuple[str, nn.Module | nn.Parameter]]:
        for name, value in list(vars(self._agent).items()):
            entries = {name: value}
            if isinstance(value, dict | list | tuple):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                entries = {f"{name}[{key!r}]": item for key, item in items if _is_part(item)}
            for key, entry in entries.items():
                if _is_part(entry) and entry is not self._agent.policy:
                    yield key, entry


def is_plain(agent: "type[PPO]") -> bool:
    return agent.__module__ == "ppo.trainer"


def _is_part(value: Any) -> bool:
    return isinstance(value, nn.Module | nn.Parameter)


def _parameters_of(part: nn.Module | nn.Parameter) -> list[torch.Tensor]:
    return list(part.parameters()) if isinstance(part, nn.Module) else [part]
