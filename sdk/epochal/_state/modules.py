"""What is special about torch's modules and optimizers. Nothing in this package imports torch before the script has."""

import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

from epochal._errors import UsageError

USE_FSDP2 = "Shard with fully_shard, or write the shards with torch and store them with save_files"
CHECKPOINTED = "_checkpoint_wrapped_module."
_ONLY_COPY = ("torch.nn.modules.module", "torch.nn.modules.batchnorm", "torch.distributed.", "torch._dynamo.")
"""Where the loading code is from that copies each tensor to the parameter of its name, and no more."""


def loaded_torch() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    return (torch := loaded_torch()) is not None and isinstance(value, torch.Tensor)


def has_shape(value: Any) -> bool:
    return is_tensor(value) and not loaded_torch().nn.parameter.is_lazy(value)


def identity(value: Any) -> object:
    """It is the same for tensors that are the same view of the same memory."""
    torch = loaded_torch()
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided and value.numel():
        return value.device, value.data_ptr(), value.shape, value.stride(), value.dtype
    return id(value)


def is_module(value: object) -> bool:
    return (torch := loaded_torch()) is not None and isinstance(value, torch.nn.Module)


def holds_layers(value: object) -> bool:
    return is_module(value) or isinstance(value, Trainable)


def plain_names(module: Any, names: Iterable[str]) -> dict[str, str]:
    """Maps each name to what it would be without `torch.compile`, activation checkpoints and data-parallel wrappers."""
    nn = loaded_torch().nn
    wrappers = []
    for path, child in module.named_modules(remove_duplicate=False):
        prefix = f"{path}.".replace(CHECKPOINTED, "") if path else ""
        if isinstance(child, nn.DataParallel | nn.parallel.DistributedDataParallel):
            wrappers.append((prefix, f"{prefix}module."))
        elif "_orig_mod" in child._modules:
            wrappers.append((prefix, f"{prefix}_orig_mod."))
    plain = {}
    for name in names:
        short = name.replace(CHECKPOINTED, "")
        for outer, inner in reversed(wrappers):
            if short.startswith(inner):
                short = outer + short.removeprefix(inner)
        plain[name] = short
    return plain


def named_parameters(module: Any) -> dict[str, Any]:
    for child in module.modules():
        # After a forward pass alone, FSDP2 leaves whole copies in place of the parameters that it trains. The hook
        # with which it undoes that is on each layer, and so also found where `module` is only a part of its unit.
        for hook in child._state_dict_pre_hooks.values():
            if str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp._fully_shard"):
                hook(child, "", False)
    named = dict(module.named_parameters(remove_duplicate=False))
    return {plain: named[name] for name, plain in plain_names(module, named).items()}


def _refuse_fsdp1(module: Any) -> None:
    """Before its `state_dict` waits for the other ranks."""
    if any("FullyShardedDataParallel" in type(child).__name__ for child in module.modules()):
        raise ValueError(f"it is sharded with FullyShardedDataParallel. {USE_FSDP2}")


def module_state(module: Any) -> dict[str, Any]:
    _refuse_fsdp1(module)
    state = module.state_dict()
    return {plain: state[name] for name, plain in plain_names(module, state).items()}


def load_module(module: Any, state: Mapping[str, Any]) -> None:
    own = module.state_dict()
    actual = {plain: name for name, plain in plain_names(module, own).items()}
    renamed: Any = OrderedDict((actual.get(name, name), value) for name, value in state.items())
    renamed._metadata = getattr(own, "_metadata", None)
    module.load_state_dict(renamed)


def custom_prefixes(module: Any) -> tuple[str, ...]:
    """Of the layers that load in a way of their own. They may rename, resize or ignore what they are given."""
    found = []
    for path, child in module.named_modules(remove_duplicate=False):
        hooks = [*child._load_state_dict_pre_hooks.values(), *child._load_state_dict_post_hooks.values()]
        steps = [child._load_from_state_dict, *hooks, *([] if path else [child.load_state_dict])]
        if not all(str(getattr(step, "__module__", "")).startswith(_ONLY_COPY) for step in steps):
            found.append(f"{path}." if path else "")
    return tuple(plain_names(module, found).values())


def load_optimizer(optimizer: Any, state: Mapping[str, Any]) -> None:
    """Saved tensors are contiguous. A fused step needs them laid out as their parameter: channels last, say."""
    optimizer.load_state_dict(state)
    for parameter, own in getattr(optimizer, "state", {}).items():
        for name, value in own.items() if _is_dense(parameter) and isinstance(own, dict) else ():
            if _is_dense(value) and value.shape == parameter.shape and value.stride() != parameter.stride():
                own[name] = loaded_torch().empty_like(parameter, dtype=value.dtype, device=value.device).copy_(value)


def _is_dense(value: Any) -> bool:
    return is_tensor(value) and value.layout == loaded_torch().strided


class Trainable:
    def __init__(self, module: Any) -> None:
        self.module = module

    def state_dict(self) -> dict[str, Any]:
        _refuse_fsdp1(self.module)
        return {name: one.detach() for name, one in named_parameters(self.module).items() if one.requires_grad}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        for name, parameter in own.items():
            if name not in state or state[name].shape != parameter.shape:
                raise ValueError(f"the checkpoint has no parameter {name} of shape {tuple(parameter.shape)}")
        if frozen := sorted(state.keys() - own.keys()):
            raise ValueError(f"the checkpoint has {frozen[0]}, which the model does not train")
        for name, parameter in own.items():
            parameter.copy_(state[name])


def trainable(model: Any) -> Trainable:
    """Make a part for `save` and `restore` that holds only the parameters that need gradients.

    Args:
        model: A `torch.nn.Module`.

    Returns:
        The part, to put in a state in place of the model.

    Raises:
        UsageError: `model` is not a module.
    """
    if not is_module(model):
        raise UsageError(f"trainable takes a torch.nn.Module, not {type(model).__name__}.")
    return Trainable(model)
