"""Names the parameters of a state's modules. torch keys an optimizer's state by position, which differs by stage."""

from collections.abc import Mapping
from typing import Any

from epochal._state import modules, optimizers, shards


class Parameters:
    """A parameter is named `PLACE:NAME`, by where its module is in the state, and by its name in that module."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._names: dict[int, list[str]] = {}
        self._addresses: set[int] = set()
        self._groups: dict[int, str] = {}
        if not modules.loaded_torch():
            return
        replicated: dict[int, str] = {}
        for place, part in optimizers.walk(dict(state), modules.holds_layers):
            module = part.module if isinstance(part, modules.Trainable) else part
            replicated |= shards.replicated(module)
            for name, parameter in modules.named_parameters(module).items():
                self._names.setdefault(id(parameter), []).append(f"{place}:{name}")
                if address := _address(parameter):
                    self._addresses.add(address)
                    if group := replicated.get(id(parameter)):
                        self._groups[address] = group
        for driven in optimizers.find(dict(state)) if replicated else ():
            # Another library's optimizer may keep something else on each rank.
            is_torchs = type(driven.optimizer).__module__.startswith("torch.optim.")
            for parameter, moments in driven.optimizer.state.items() if is_torchs else ():
                if group := replicated.get(id(parameter)):
                    self._groups |= {address: group for one in moments.values() if (address := _address(one))}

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
