"""The modules that a subclass adds, which are moved to the device, optimised and saved."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ppo.errors import ConfigError, PPOError, warn
from ppo.policy.network import ActorCritic
from ppo.subclassing.discovery import Part, direct_parts, nested_parts, parameters_of
from ppo.subclassing.namespace import Namespace


class AgentModules:
    """Keeps track of the network, and of every module and parameter in the agent's attributes.

    Direct parts (an attribute, or an item of one) are looked for before each update and saved
    here. Nested ones are looked for once, and saved with the attribute that holds them.

    `is_subclass` says that the user's code runs between updates. `also_shared` are further tensors
    that all ranks hold alike.
    """

    def __init__(
        self,
        namespace: Namespace,
        network: ActorCritic,
        is_subclass: bool,
        also_shared: Sequence[Tensor] = (),
    ) -> None:
        self._namespace, self._network = namespace, network
        self._is_subclass, self._also_shared = is_subclass, also_shared
        self._network_keys = set(network.state_dict())
        self._nested: dict[str, Part] = {}
        self._not_ours: set[Tensor] = set()  # nested weights that the user's own optimizer steps
        self.adopted: set[Tensor] = set()  # every parameter that the optimizer was offered
        self._frozen: list[Tensor] = []  # those of them that it may have left out for that reason
        self._buffers: list[Tensor] | None = None

    @property
    def can_change(self) -> bool:
        """Whether the user's code runs between two updates. In a plain PPO none does."""
        return self._is_subclass or self._namespace.replaces_a_method()

    def parameter_groups(self, rates: tuple[float, float]) -> list[dict[str, Any]]:
        """Move everything to the network's device, and group it for an optimizer."""
        network = self._network
        if changed := set(network.state_dict()) ^ self._network_keys:
            raise PPOError(
                f"{min(changed)} was added to or removed from the network after it was built, so "
                "load_policy could not rebuild it. Set network_class to a subclass of ActorCritic, "
                "or keep the module in an attribute of the agent."
            )
        self._find_nested()
        for part in self._parts().values():
            if isinstance(part, nn.Module):
                part.to(network.device)
            elif part.device != network.device:
                moved = nn.Parameter(part.detach().to(network.device), part.requires_grad)
                torch.utils.swap_tensors(part, moved)
        parameters = [p for p in self.named_parameters().values() if p not in self._not_ours]
        self.adopted = set(self.named_parameters().values())
        self._frozen = [parameter for parameter in parameters if not parameter.requires_grad]
        critic = set(network.value_parameters())
        policy = [parameter for parameter in parameters if parameter not in critic]
        value = [parameter for parameter in parameters if parameter in critic]
        return [
            {"name": "policy", "lr": rates[0], "params": policy},
            {"name": "value", "lr": rates[1], "params": value},
        ]

    def check_optimizer(self) -> None:
        """Refuse an optimizer that was assigned, and so was never offered the modules."""
        if not self.adopted:
            raise PPOError(
                "self.optimizer is the one that PPO steps, and cannot be assigned. Return it from "
                "build_optimizer(groups), or give an optimizer of your own another name."
            )

    def add_thawed_parameters(self, optimizer: Optimizer) -> None:
        """Give the optimizer the weights that it left out as frozen, and that now need to learn."""
        if not any(parameter.requires_grad for parameter in self._frozen):
            return
        present, critic = optimized_by(optimizer), set(self._network.value_parameters())
        groups = {group.get("name"): group for group in reversed(optimizer.param_groups)}
        for parameter in self._frozen:
            if parameter.requires_grad and parameter not in present:
                name = "value" if parameter in critic else "policy"
                groups.get(name, optimizer.param_groups[0])["params"].append(parameter)
        self._frozen = [parameter for parameter in self._frozen if not parameter.requires_grad]

    def named_parameters(self) -> dict[str, Tensor]:
        """Return each parameter once, under the first name that leads to it."""
        names: dict[Tensor, str] = {}
        for name, part in self._parts().items():
            if isinstance(part, nn.Module):
                for inner, parameter in part.named_parameters(name):
                    names.setdefault(parameter, inner)
            else:
                names.setdefault(part, name)
        return {name: parameter for parameter, name in names.items()}

    def nested_parameters(self) -> set[Tensor]:
        return {parameter for part in self._nested.values() for parameter in parameters_of(part)}

    def buffers(self) -> list[Tensor]:
        """Return every buffer, which a failed update must get back along with the weights."""
        if self._buffers is None or self.can_change:
            self._buffers = [buffer for module in self.verified() for buffer in module.buffers()]
        return self._buffers

    def shared_tensors(self) -> Iterator[Tensor]:
        """Yield what all ranks hold alike."""
        yield from self.named_parameters().values()
        yield from self.buffers()
        yield from self._also_shared

    def owners(self) -> list[object]:
        """Return the objects in whose attributes a user's code would keep state."""
        inner = [module for outer in self.verified() for module in outer.modules()]
        return [self._namespace.owner, *inner]

    def verified(self) -> list[nn.Module]:
        """Return all modules, and refuse one that came too late for the optimizer to know it."""
        parts = self._parts()
        for name, part in parts.items():
            if not self.adopted.issuperset(parameters_of(part)):
                raise PPOError(
                    f"self.{name} has parameters that were created after the optimizer was built. "
                    "Create them in __init__ or on_train_start, before any use of self.optimizer."
                )
        return [part for part in parts.values() if isinstance(part, nn.Module)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the direct parts, by name."""
        return {
            name: part.state_dict() if isinstance(part, nn.Module) else part
            for name, part in self._direct().items()
            if self._namespace.is_saved(name)
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Restore the direct parts. Returns the names of those that learn, but were left out."""
        is_saved, parts = self._namespace.is_saved, self._direct()
        try:
            if differing := set(filter(is_saved, parts.keys() ^ state.keys())):
                raise RuntimeError(
                    f"self.{min(differing)} is in only one of them. Create modules in __init__ or "
                    "on_train_start"
                )
            for name in filter(is_saved, parts):
                if isinstance(part := parts[name], nn.Module):
                    part.load_state_dict(state[name])
                else:
                    part.detach().copy_(state[name].view_as(part))
        except RuntimeError as error:
            raise ConfigError(f"the saved agent does not fit this one: {error}") from None
        named = self.named_parameters()
        learning = {p for name, p in named.items() if p.requires_grad and not is_saved(name)}
        return [n for n, part in self._parts().items() if learning & {*parameters_of(part)}]

    def _find_nested(self) -> None:
        ours = [*self._namespace.framework_objects().values(), *self._network.modules()]
        found = nested_parts(self._namespace.attributes(), [*ours, *self._network.parameters()])
        self._nested = found.parts
        # A helper object with an optimizer of its own trains its modules by itself.
        stepped = {p for optimizer in found.optimizers for p in optimized_by(optimizer)}
        direct = {p for part in self._direct().values() for p in parameters_of(part)}
        self._not_ours = (
            (stepped & self.nested_parameters()) - direct - {*self._network.parameters()}
        )
        hidden = nested_parts({"network": self._network}, [self._namespace.owner]).parts
        for name, part in hidden.items():
            if {*parameters_of(part)} - {*self.named_parameters().values()}:
                warn(
                    f"self.{name} is in a plain Python container, where torch does not see it, so "
                    "it does not learn and load_policy cannot restore it. Use nn.ModuleList, "
                    "nn.ModuleDict or nn.ParameterList."
                )

    def _direct(self) -> dict[str, Part]:
        return direct_parts(self._namespace.attributes())

    def _parts(self) -> dict[str, Part]:
        # Nested parts come last: checkpoints of format 2 have no optimizer state for them.
        return {"network": self._network, **self._direct(), **self._nested}


def optimized_by(optimizer: Optimizer) -> set[Tensor]:
    return {parameter for group in optimizer.param_groups for parameter in group["params"]}
