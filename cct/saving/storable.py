"""Modules that are saved as a name, their constructor's arguments and their state."""

import inspect
from typing import Any, ClassVar, Self, TypeVar

from torch import nn

from cct.errors import InputError
from cct.store import Artifact

M = TypeVar("M", bound="Storable")

_KINDS: dict[str, type["Storable"]] = {}


class Storable(nn.Module):
    """Subclass with `kind="name"`; arguments must be JSON values or other storable modules.

    The kind and the argument names are part of the model format: never rename them.
    """

    kind: ClassVar[str]
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls.kind = kind
            _KINDS[kind] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.__dict__["_arguments"] = (args, kwargs)
        return self

    def describe(self) -> dict[str, Any]:
        args, kwargs = self._arguments
        bound = inspect.signature(type(self).__init__).bind(self, *args, **kwargs)
        bound.apply_defaults()
        given = {name: value for name, value in bound.arguments.items() if name != "self"}
        return {
            "kind": self.kind,
            "arguments": {n: v for n, v in given.items() if not isinstance(v, Storable)},
            "parts": {n: v.describe() for n, v in given.items() if isinstance(v, Storable)},
        }

    def freeze(self) -> Self:
        return self.requires_grad_(False).eval()


def _construct(description: dict[str, Any]) -> Storable:
    kind = description["kind"]
    if kind not in _KINDS:
        raise InputError(f"This cct has no model part called '{kind}'. Upgrade cct.")
    parts = {name: _construct(part) for name, part in description["parts"].items()}
    return _KINDS[kind](**description["arguments"], **parts)


def pack(module: Storable, **notes: Any) -> Artifact:
    # Cloning unties shared weights, which safetensors refuses.
    state = {name: t.detach().cpu().clone().contiguous() for name, t in module.state_dict().items()}
    return Artifact(state, {"module": module.describe(), **notes})


def unpack(artifact: Artifact, expected: type[M]) -> M:
    module = _construct(artifact.notes["module"])
    if not isinstance(module, expected):
        raise InputError(f"Expected a saved {expected.__name__}, found a {module.kind}.")
    module.load_state_dict(artifact.tensors)
    return module.freeze()
