"""Saves a user's own module: its code as text, its submodules as JSON, its tensors as state.

The module is rebuilt without calling any constructor, so files that the user's code read while
building it, such as weights, are not needed again.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cct.storage.storable import Storable, load_state
from cct.storage.user_code import Code, UserFile, run_code

_MODULE_INTERNALS = frozenset([*vars(nn.Module()), "_arguments"])
_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "Size": torch.Size}


class UnsavableError(TypeError):
    """A module holds something that JSON cannot describe."""


def _name_of(member: Any, path: str) -> list[str]:
    name = getattr(member, "__name__", None)
    for space in (torch, nn.functional):
        if name and getattr(space, name, None) is member:
            return [space.__name__, name]
    qualified = getattr(member, "__qualname__", "<")
    if "<" in qualified or hasattr(member, "__self__"):
        raise UnsavableError(
            f"{path} is a {type(member).__name__} that has no name at the top of a file"
        )
    return [member.__module__, qualified]


def _to_json(value: Any, path: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in _SEQUENCES.values():
        return {type(value).__name__: [_to_json(item, path) for item in value]}
    if type(value) is dict:
        return {"dict": [[_to_json(k, path), _to_json(v, path)] for k, v in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": [_to_json(value.tolist(), path), value.dtype.name]}
    if isinstance(value, torch.dtype):
        return {"name": str(value).split(".")}
    return {"name": _name_of(value, path)}


def _from_json(stored: Any, file: UserFile) -> Any:
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    if kind == "float":
        return float(content)
    if kind == "dict":
        return {_from_json(k, file): _from_json(v, file) for k, v in content}
    if kind == "array":
        return np.array(_from_json(content[0], file), dtype=content[1])
    if kind == "name":
        return reduce(getattr, content[1].split("."), file.import_module(content[0]))
    return _SEQUENCES[kind](_from_json(item, file) for item in content)


def _tensors_of(module: nn.Module) -> dict[str, Tensor | None]:
    loose = {name: value for name, value in vars(module).items() if isinstance(value, Tensor)}
    return {**module._parameters, **module._buffers, **loose}


def _describe(module: nn.Module, path: str, state: dict[str, Tensor]) -> dict[str, Any]:
    if module._forward_hooks or module._forward_pre_hooks:
        raise UnsavableError(f"{path} has hooks")
    tensors = _tensors_of(module)
    state |= {f"{path}.{name}": tensor for name, tensor in tensors.items() if tensor is not None}
    return {
        "class": {"name": _name_of(type(module), path)},
        "attributes": {
            name: _to_json(value, f"{path}.{name}")
            for name, value in vars(module).items()
            if name not in _MODULE_INTERNALS and name not in tensors
        },
        "tensors": {
            name: None
            if t is None
            else [list(t.shape), _to_json(t.dtype, path), name in module._parameters]
            for name, t in tensors.items()
        },
        "children": {
            name: None if child is None else _describe(child, f"{path}.{name}", state)
            for name, child in module._modules.items()
        },
    }


def _rebuild(tree: dict[str, Any], file: UserFile) -> nn.Module:
    module: nn.Module = object.__new__(_from_json(tree["class"], file))
    nn.Module.__init__(module)
    vars(module).update(
        {name: _from_json(value, file) for name, value in tree["attributes"].items()}
    )
    for name, described in tree["tensors"].items():
        if described is None:
            module._buffers[name] = None
            continue
        shape, dtype, is_parameter = described
        tensor = torch.zeros(shape, dtype=_from_json(dtype, file))
        if is_parameter:
            module._parameters[name] = nn.Parameter(tensor, requires_grad=False)
        else:
            module._buffers[name] = tensor
    for name, child in tree["children"].items():
        module._modules[name] = None if child is None else _rebuild(child, file)
    return module


class Foreign(Storable, kind="foreign"):
    """A user's module in storable form. Loading it runs the user's code."""

    def __init__(self, code: Code, tree: dict[str, Any] | None, function: str | None) -> None:
        """Rebuild the module from its JSON description `tree`, or else by calling `function`."""
        super().__init__()
        file = run_code(code)
        self.module: nn.Module = file.call(str(function)) if tree is None else _rebuild(tree, file)

    @classmethod
    def capture(cls, module: nn.Module, code: Code, function: str | None = None) -> "Foreign":
        """Wrap a user's module so that it can be saved without pickle.

        If JSON cannot describe the module, loading rebuilds it by calling the user's `function`.
        """
        state: dict[str, Tensor] = {}
        try:
            captured = cls(code, _describe(module, "module", state), None)
        except UnsavableError:
            if function is None:
                raise
            captured = cls(code, None, function)
            state = module.state_dict(prefix="module.")
        load_state(captured, state)
        return captured.freeze()

    def forward(self, inputs: Any) -> Any:
        return self.module(inputs)
