"""Checkpoints that let an interrupted fit resume with exactly the same result."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from cct.storage.store import Artifact, Key, Store


class Stateful(Protocol):
    """An object whose state can be saved and loaded, such as a module or an optimiser."""

    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


def _flatten(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.clone()
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"items": [[key, _flatten(item, tensors)] for key, item in value.items()]}
    return [_flatten(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _restore(stored: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(stored, dict):
        if "tensor" in stored:
            return tensors[stored["tensor"]].clone()
        return {key: _restore(item, tensors) for key, item in stored["items"]}
    return [_restore(item, tensors) for item in stored] if isinstance(stored, list) else stored


@dataclass(frozen=True)
class Checkpoint:
    store: Store
    key: Key
    seconds: float
    """A checkpoint is saved at most once in this many seconds."""

    def epochs(
        self, count: int, parts: tuple[Stateful, ...], device: torch.device
    ) -> Iterator[int]:
        done, on_card = 0, device.type == "cuda"
        saved = self.store.find(self.key)
        if saved is not None:
            state = _restore(saved.notes["state"], saved.tensors)
            for part, part_state in zip(parts, state["parts"], strict=True):
                part.load_state_dict(part_state)
            torch.set_rng_state(state["generator"])
            if on_card and state["card_generator"] is not None:
                torch.cuda.set_rng_state(state["card_generator"], device)
            done = state["done"]
        last_saved = time.monotonic()
        for epoch in range(done + 1, count + 1):
            yield epoch
            if epoch < count and time.monotonic() - last_saved >= self.seconds:
                state = {
                    "done": epoch,
                    "parts": [part.state_dict() for part in parts],
                    "generator": torch.get_rng_state(),
                    "card_generator": torch.cuda.get_rng_state(device) if on_card else None,
                }
                tensors: dict[str, Tensor] = {}
                self.store.put(self.key, Artifact(tensors, {"state": _flatten(state, tensors)}))
                saved, last_saved = Artifact(), time.monotonic()
        if saved is not None:
            self.store.discard(self.key)
