"""Names the parameters of a state's modules. torch keys an optimizer's state by position, which differs by stage."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from epochal._state import modules, optimizers, shards


class Parameters:
    """A parameter is named `PLACE:NAME`, by where its module is in the state, and by its name in that module."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._names: dict[int, list[str]] = {}
        self._addresses: set[int] = set()
        self._state = dict(state)
        self._modules: list[Any] = []
        for place, part in optimizers.walk(self._state, modules.holds_layers) if modules.loaded_torch() else ():
            self._modules.append(module := part.module if isinstance(part, modules.Trainable) else part)
            for name, parameter in modules.named_parameters(module).items():
                self._names.setdefault(id(parameter), []).append(f"{place}:{name}")
                self._addresses.add(_address(parameter))
        self._addresses.discard(0)

    @cached_property
    def _groups(self) -> dict[int, str]:
        """The DDP group of each parameter and moment that has one, by its address."""
        replicated = {key: group for module in self._modules for key, group in shards.replicated(module).items()}
        if not replicated:
            return {}
        groups = {_address(one): replicated.get(id(one)) for module in self._modules for one in module.parameters()}
        for driven in optimizers.find(self._state):
            # Another library's optimizer may keep something else on each rank.
            is_torchs = type(driven.optimizer).__module__.startswith("torch.optim.")
            for parameter, moments in driven.optimizer.state.items() if is_torchs else ():
                if group := replicated.get(id(parameter)):
                    groups |= dict.fromkeys(map(_address, moments.values()), group)
        return {address: group for address, group in groups.items() if address and group}

    def names(self, parameter: Any) -> list[str]:
        """A tied parameter has several, and one whose module is not in the state has none."""
        return self._names.get(id(parameter), [])

    def aliases(self) -> dict[str, str]:
        return {alias: first for first, *others in self._names.values() for alias in others}

    def is_parameter(self, tensor: Any) -> bool:
        return _address(tensor) in self._addresses

    def replica_group(self, tensor: Any) -> str | None:
        return self._groups.get(_address(tensor))


def _address(tensor: Any) -> int:
    """`state_dict` gives new tensors, so only their memory shows which parameter they are."""
    torch = modules.loaded_torch()
    is_plain = torch and type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return int(tensor.data_ptr()) if is_plain else 0
