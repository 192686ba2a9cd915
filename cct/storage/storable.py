"""Saves a torch module without pickle, as a type name, constructor arguments and a state dict."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from torch import Tensor, nn

from cct.core.errors import InputError
from cct.storage.store import Artifact

M = TypeVar("M", bound="Storable")

_KINDS: dict[str, type["Storable"]] = {}


class Storable(nn.Module):
    """A torch module that remembers its constructor's arguments, so that it can be rebuilt.

    Subclass it with `kind="name"`. Arguments must be JSON values or other storable modules.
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
        signature = inspect.signature(type(self).__init__)
        # An argument at its default is left out, so that adding one changes no stored hash.
        given = {
            name: value
            for name, value in signature.bind(self, *args, **kwargs).arguments.items()
            if name != "self" and value != signature.parameters[name].default
        }
        return {
            "kind": self.kind,
            "arguments": {n: v for n, v in given.items() if not isinstance(v, Storable)},
            "parts": {n: v.describe() for n, v in given.items() if isinstance(v, Storable)},
        }

    def take_state(self, tensors: Mapping[str, Tensor]) -> None:
        load_state(self, tensors)

    def packed(self) -> Artifact:
        # Cloning unties shared weights, which safetensors refuses.
        state = {n: t.detach().cpu().clone().contiguous() for n, t in self.state_dict().items()}
        return Artifact(state, {"module": self.describe()})

    def freeze(self) -> Self:
        return self.requires_grad_(False).eval()


def _construct(description: dict[str, Any]) -> Storable:
    kind = description["kind"]
    if kind not in _KINDS:
        raise InputError(f"This cct has no model part called '{kind}'. Upgrade cct.")
    parts = {name: _construct(part) for name, part in description["parts"].items()}
    return _KINDS[kind](**description["arguments"], **parts)


def pack(module: Storable, **notes: Any) -> Artifact:
    packed = module.packed()
    return Artifact(packed.tensors, packed.notes | notes)


def load_state(module: nn.Module, tensors: Mapping[str, Tensor], *, assign: bool = False) -> None:
    """Load a state dict that may lack torch's version metadata, as safetensors files do.

    MNASNet refuses to load without a version. Batch norm gets none, so that a checkpoint may lack
    `num_batches_tracked`.
    """
    versions = {
        name: {"version": layer._version}
        for name, layer in module.named_modules()
        if not hasattr(layer, "num_batches_tracked")
    }
    state = OrderedDict(tensors)
    vars(state)["_metadata"] = getattr(tensors, "_metadata", versions)
    module.load_state_dict(state, assign=assign)


def holds_kind(description: dict[str, Any], kind: str) -> bool:
    parts = description["parts"].values()
    return description["kind"] == kind or any(holds_kind(part, kind) for part in parts)


def unpack(artifact: Artifact, expected: type[M]) -> M:
    module = _construct(artifact.notes["module"])
    if not isinstance(module, expected):
        raise InputError(f"Expected a saved {expected.__name__}, found a {module.kind}.")
    module.take_state(artifact.tensors)
    return module.freeze()
