"""Rewriting a Hugging Face checkpoint's weight files with the tensors that an edit changed."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from cct.sources.vision import read_weights

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def shards_in(folder: Path) -> list[Path]:
    """List the files that transformers reads the weights from."""
    for single in (SINGLE, "pytorch_model.bin"):
        if (folder / single).exists():
            return [folder / single]
        index = folder / f"{single}.index.json"
        if index.exists():
            names = json.loads(index.read_bytes())["weight_map"].values()
            return [folder / name for name in sorted(set(names))]
    return []


def _usual_name(name: str, prefix: str) -> str:
    """Normalise a tensor's name: drop the base model's prefix, and rename `gamma` and `beta`."""
    module, dot, last = name.removeprefix(f"{prefix}.").rpartition(".")
    return module + dot + {"gamma": "weight", "beta": "bias"}.get(last, last)


def write_with_changes(source: Path, saved: Path, prefix: str, folder: Path) -> None:
    """Copy the checkpoint in `source` to `folder`, taking changed tensors from that in `saved`."""
    edited = {
        _usual_name(name, prefix): tensor
        for shard in shards_in(saved)
        for name, tensor in read_weights(shard).items()
    }

    def newest(name: str, old: Tensor) -> Tensor:
        new = edited.get(_usual_name(name, prefix), old)
        if new.shape != old.shape or torch.equal(old.to(new.dtype), new):
            return old.clone(memory_format=torch.contiguous_format)
        return new.to(torch.promote_types(old.dtype, new.dtype), copy=True)

    shards, places, size = shards_in(source), dict[str, str](), 0
    for number, shard in enumerate(shards, 1):
        tensors = {name: newest(name, old) for name, old in read_weights(shard).items()}
        file = SINGLE if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(tensors, folder / file, {"format": "pt"})
        places |= dict.fromkeys(tensors, file)
        size += sum(each.nbytes for each in tensors.values())
    if len(shards) > 1:
        index = {"metadata": {"total_size": size}, "weight_map": places}
        (folder / INDEX).write_text(json.dumps(index, indent=2), encoding="utf-8")
