"""The modules that a subclass adds, which are moved to the device, optimised and saved."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ppo.errors import ConfigError, PPOError, warn
from ppo.optim.gradient_step import parameters_in
from ppo.policy.network import ActorCritic
from ppo.subclassing.discovery import Learnable, nested_parts, parameters_of
from ppo.subclassing.namespace import Namespace


class AgentModules:
    """Keeps track of the network, and of every module and parameter in the agent's attributes.

    Direct ones (an attribute, or an item of one) are offered to `build_optimizer`, and saved here.
    Nested ones join the optimizer afterwards, and are saved with the attribute that holds them.

    `runs_users_code` says that the user's code runs between updates. `also_shared` are further
    tensors that all ranks hold alike.
    """

    def __init__(
        self,
        namespace: Namespace,
        network: ActorCritic,
        runs_users_code: bool,
        also_shared: Sequence[Tensor] = (),
    ) -> None:
        self._namespace, self._network = namespace, network
        self.runs_users_code, self._also_shared = runs_users_code, also_shared
        self._network_keys = set(network.state_dict())
        self._nested: dict[str, Learnable] = {}
        self.adopted: set[Tensor] = set()  # every parameter that was there when training began
        self._frozen: list[Tensor] = []  # those that the optimizer may have left out as frozen
        self._rates: dict[str, float] = {}  # by the name of the group
        self._buffers: list[Tensor] | None = None
        # A run that began in format 2 keeps its optimizer as it was, without nested modules.
        self.keeps_old_optimizer = False

    @property
    def can_change(self) -> bool:
        """Whether the user's code runs between two updates. In a plain PPO none does."""
        return self.runs_users_code or self._namespace.replaces_a_method()

    def parameter_groups(self, rates: tuple[float, float]) -> list[dict[str, Any]]:
        """Move the direct modules to the network's device, and group them for an optimizer."""
        if changed := set(self._network.state_dict()) ^ self._network_keys:
            raise PPOError(
                f"{min(changed)} was added to or removed from the network after it was built, so "
                "load_policy could not rebuild it. Set network_class to a subclass of ActorCritic, "
                "or keep the module in an attribute of the agent."
            )
        self._move(self._namespace.direct_parts().values())
        parameters = list(self.named_parameters().values())
        self._adopt(parameters)
        self._rates = dict(zip(("policy", "value"), rates, strict=True))
        critic = set(self._network.value_parameters())
        policy = [parameter for parameter in parameters if parameter not in critic]
        value = [parameter for parameter in parameters if parameter in critic]
        return [
            {"name": "policy", "lr": rates[0], "params": policy},
            {"name": "value", "lr": rates[1], "params": value},
        ]

    def complete(self, optimizer: Optimizer) -> None:
        """Give the optimizer the nested modules, and the groups that thawed weights will need."""
        if not self.adopted:
            raise PPOError(
                "self.optimizer is the one that PPO steps, and cannot be assigned. Return it from "
                "build_optimizer(groups), or give an optimizer of your own another name."
            )
        self._namespace.fix_part_names()
        present = set(parameters_in(optimizer))
        # An optimizer that holds a selection of its own is not given more.
        took_all = all(weight in present for weight in self.adopted if weight.requires_grad)
        nested = self._find_nested()
        if self.keeps_old_optimizer or not took_all:
            self.adopted.update(nested)
            return
        self._adopt(nested)
        learning = [weight for weight in nested if weight.requires_grad and weight not in present]
        names = {group.get("name") for group in optimizer.param_groups}
        if names <= self._rates.keys():  # a group whose weights were all frozen has been left out
            needed = {self._group_name(weight) for weight in [*self._frozen, *learning]}
            for name in sorted(needed - names):
                optimizer.add_param_group({"name": name, "lr": self._rates[name], "params": []})
        self._append(optimizer, learning)

    def add_thawed_parameters(self, optimizer: Optimizer) -> None:
        """Give the optimizer the weights that it left out as frozen, and that now need to learn."""
        if thawed := [weight for weight in self._frozen if weight.requires_grad]:
            present = set(parameters_in(optimizer))
            self._append(optimizer, [weight for weight in thawed if weight not in present])
            self._frozen = [weight for weight in self._frozen if not weight.requires_grad]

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

    def buffers(self) -> list[Tensor]:
        """Return every buffer, which a failed update must get back along with the weights."""
        if self._buffers is None or self.can_change:
            modules = self._checked_modules()
            self._buffers = [buffer for module in modules for buffer in module.buffers()]
        return self._buffers

    def shared_tensors(self) -> Iterator[Tensor]:
        """Yield what all ranks hold alike."""
        yield from self.named_parameters().values()
        yield from self.buffers()
        yield from self._also_shared

    def owners(self) -> list[object]:
        """Return the objects in whose attributes a user's code would keep state."""
        inner = [module for outer in self._checked_modules() for module in outer.modules()]
        return [self._namespace.owner, *inner]

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the direct modules and parameters, by name."""
        return {
            name: part.state_dict() if isinstance(part, nn.Module) else part
            for name, part in self._namespace.direct_parts().items()
            if self._namespace.is_saved(name)
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Restore the direct ones. Returns the names of those that learn, but were left out."""
        is_saved, parts = self._namespace.is_saved, self._namespace.direct_parts()
        try:
            if differing := set(filter(is_saved, parts.keys() ^ state.keys())):
                raise RuntimeError(
                    f"self.{min(differing)} is in only one of them. Create modules in __init__ or "
                    "on_train_start, or give the resumed agent the same ones again"
                )
            for name in filter(is_saved, parts):
                if isinstance(part := parts[name], nn.Module):
                    _resize_buffers(part, state[name], self._network.device)
                    part.load_state_dict(state[name])
                else:
                    part.detach().copy_(state[name].view_as(part))
        except RuntimeError as error:
            raise ConfigError(f"the saved agent does not fit this one: {error}") from None
        named = self.named_parameters()
        learning = {p for name, p in named.items() if p.requires_grad and not is_saved(name)}
        return [n for n, part in self._parts().items() if learning & {*parameters_of(part)}]

    def _parts(self) -> dict[str, Learnable]:
        return {"network": self._network, **self._namespace.direct_parts(), **self._nested}

    def _checked_modules(self) -> list[nn.Module]:
        """Return all modules, and refuse one that should learn but came too late to."""
        direct = self._namespace.current_parts()
        parts = {"network": self._network, **direct, **self._nested}
        for name, part in parts.items():
            may_be_frozen = name != "network"  # load_policy could not rebuild a changed network
            for weight in parameters_of(part):
                if weight not in self.adopted and (weight.requires_grad or not may_be_frozen):
                    raise PPOError(
                        f"self.{name} has parameters that were created after the optimizer was "
                        "built. Create them in __init__ or on_train_start, before any use of "
                        "self.optimizer."
                    )
        return [part for part in parts.values() if isinstance(part, nn.Module)]

    def _adopt(self, parameters: list[Tensor]) -> None:
        self.adopted.update(parameters)
        self._frozen += [weight for weight in parameters if not weight.requires_grad]

    def _move(self, parts: Iterable[Learnable]) -> None:
        device = self._network.device
        for part in parts:
            if isinstance(part, nn.Module):
                part.to(device)
            elif part.device != device:
                moved = nn.Parameter(part.detach().to(device), part.requires_grad)
                torch.utils.swap_tensors(part, moved)

    def _group_name(self, weight: Tensor) -> str:
        is_critics = any(weight is other for other in self._network.value_parameters())
        return "value" if is_critics else "policy"

    def _append(self, optimizer: Optimizer, weights: list[Tensor]) -> None:
        """Add each weight to the group of its name or, where groups have none, to the first."""
        groups = {group.get("name"): group for group in reversed(optimizer.param_groups)}
        for weight in weights:
            name = self._group_name(weight)
            if name not in groups and groups.keys() <= self._rates.keys():
                raise PPOError(
                    f'Weights were thawed, but this run\'s optimizer has no "{name}" group for '
                    "them. Go on in a new run, with run.init_from."
                )
            groups.get(name, optimizer.param_groups[0])["params"].append(weight)

    def _find_nested(self) -> list[Tensor]:
        """Find and move the nested modules, and return those of their weights that are for us."""
        namespace, network = self._namespace, self._network
        ours = [*namespace.framework_objects().values(), *network.modules(), *network.parameters()]
        found = nested_parts(namespace.attributes(), ours, namespace.home)
        self._nested = found.parts
        self._move(found.parts.values())
        weights = dict.fromkeys(self.named_parameters().values())
        hidden = nested_parts({"network": network}, [namespace.owner], namespace.home)
        for name, part in hidden.parts.items():
            if any(weight not in weights for weight in parameters_of(part)):
                warn(
                    f"self.{name} is in a plain Python container, where torch does not see it, so "
                    "it does not learn and load_policy cannot restore it. Use nn.ModuleList, "
                    "nn.ModuleDict or nn.ParameterList."
                )
        nested = {weight for part in found.parts.values() for weight in parameters_of(part)}
        new = [weight for weight in weights if weight in nested and weight not in self.adopted]
        # A helper object with an optimizer of its own trains its modules by itself.
        stepped = {weight for optimizer in found.optimizers for weight in parameters_in(optimizer)}
        self.adopted.update(stepped.intersection(new))
        return [weight for weight in new if weight not in stepped]


def _resize_buffers(module: nn.Module, state: dict[str, Any], device: torch.device) -> None:
    """Make room for saved buffers that have grown, or that began as None."""
    owners = dict(module.named_modules())
    for key, saved in state.items():
        prefix, _, name = key.rpartition(".")
        if not isinstance(saved, Tensor) or not hasattr(owners.get(prefix), name):
            continue
        current = getattr(owners[prefix], name)
        if current is None or (type(current) is Tensor and current.shape != saved.shape):
            with suppress(KeyError):  # it is no buffer, which load_state_dict will report
                owners[prefix].register_buffer(name, torch.empty_like(saved, device=device))
