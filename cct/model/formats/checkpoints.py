"""Exports a model with edited weights as an ordinary transformers or timm checkpoint."""

import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from cct.core.errors import listing
from cct.core.extras import require
from cct.model.formats import pictures
from cct.model.formats.format import Format, run_lines
from cct.model.formats.shards import shards_in, write_with_changes
from cct.model.formats.source_files import copy_all_but_weights, source_folder
from cct.sources.hub import settings_digest
from cct.sources.hugging_face import without_progress_bars
from cct.sources.whole.library_check import checked_inputs, library_logits
from cct.sources.whole.network import Network
from cct.storage.atomic import json_bytes


class _Checkpoint(Format):
    library: str

    def refusal(self, library: str, *, is_in_place: bool) -> str | None:
        if not is_in_place:
            return "this model has a new head, and only one edited in place keeps its architecture"
        return None if library == self.library else f"the source is a {library} model"


def _opening_pictures(model: Any) -> str:
    lines = pictures.opening_lines(model.encoder.pixel_range)
    remark = "# The figures are for images that were opened by `as_rgb`."
    return f"\n\n{remark}\n{pictures.IMPORTS}\n{lines}"


def _difference(network: Network, expected: Tensor, found: Tensor) -> float:
    """Return the largest difference in probability, or a relative one for larger numbers."""
    expected, found = network.probabilities(expected), network.probabilities(found)
    return float((expected - found).abs().max() / expected.abs().max().clamp_min(1))


def _has_weights_of(network: Any, folder: Path) -> bool:
    with without_progress_bars():
        loaded = getattr(require("transformers"), network.loader).from_pretrained(
            folder, dtype=network.dtype, trust_remote_code=False
        )
    found = loaded.state_dict()
    return all(
        name in found and torch.equal(tensor, found[name].to(tensor.dtype))
        for name, tensor in network.model.state_dict().items()
    )


class HuggingFaceFormat(_Checkpoint):
    library = "hf"

    def write(self, model: Any, folder: Path) -> str:
        network = model.network
        with without_progress_bars():
            network.model.save_pretrained(folder)
        network.write_files(folder)
        lines = network.loading_lines()
        return lines + _opening_pictures(model) if network.reads_images else lines

    def carry_over(self, model: Any, folder: Path, name: str, revision: str | None) -> list[str]:
        network, notes = model.network, list[str]()
        source = source_folder(name, revision, notes)
        is_same = source is not None and network.settings in (
            None,
            settings_digest(str(source), network.preprocessor),
        )
        if source is None or not is_same or not shards_in(source):
            return [
                "The source's folder is gone or has changed, so this export has the model and its "
                "tokenizer or processor, and none of the source's other files, such as its licence."
            ]
        saved = folder.rename(folder.with_name(f"{folder.name}-saved"))
        folder.mkdir()
        size = sum(shard.stat().st_size for shard in shards_in(source))
        left_out = set(copy_all_but_weights(source, folder, size))
        write_with_changes(source, saved, network.model.base_model_prefix, folder)
        if not _has_weights_of(network, folder):
            for path in folder.glob("model*.safetensors*"):
                path.unlink()
            for path in (*saved.glob("model*.safetensors*"), saved / "config.json"):
                shutil.copyfile(path, folder / path.name)
            notes.append(
                "The source's tensors could not be matched to the model's, so the weights are as "
                "transformers saves them. Any tensor that it does not load is left out."
            )
        left_out -= {path.name for path in (*shards_in(source), *folder.iterdir())}
        if left_out:
            notes.append(
                f"Copies of the unedited weights are left out: {listing(sorted(left_out))}."
            )
        return notes

    def difference(self, model: Any, folder: Path, lines: str) -> float:
        with without_progress_bars():
            served = run_lines(lines, folder)
        network, items = model.network, checked_inputs(model.network)
        preprocessor = served.get("processor" if network.reads_images else "tokenizer")
        logits = library_logits(network, served["model"], preprocessor, items)
        return _difference(network, network.answer(items), logits)


class TimmFormat(_Checkpoint):
    library = "timm"

    def write(self, model: Any, folder: Path) -> str:
        state = {name: each.contiguous() for name, each in model.module.state_dict().items()}
        (folder / "model.safetensors").write_bytes(save(state))
        (folder / "config.json").write_bytes(json_bytes(model.network.config))
        return (
            "import timm\n\n"
            'model = timm.create_model(f"local-dir:{PATH}", pretrained=True).eval()\n'
            "transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))"
            f"{_opening_pictures(model)}"
        )

    def carry_over(self, model: Any, folder: Path, name: str, revision: str | None) -> list[str]:
        if Path(name).is_dir():
            copy_all_but_weights(Path(name), folder, (folder / "model.safetensors").stat().st_size)
            (folder / "config.json").write_bytes(json_bytes(model.network.config))
        return []

    def difference(self, model: Any, folder: Path, lines: str) -> float:
        served, images = run_lines(lines, folder), model.encoder.sample()
        pixels = [served["transform"](served["as_rgb"](image)) for image in images]
        logits = served["model"](torch.stack(pixels))
        return _difference(model.network, model(images), logits)
