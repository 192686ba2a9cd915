"""Gathers the moments of every editable layer's output, in one pass and in constant memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ComparedConcept
from cct.nn.groups import group_means
from cct.sources.backbone import first_tensor
from cct.sources.whole.network import Network
from cct.sources.whole.sites import Site, channels_last
from cct.storage.store import Artifact

MOST_PLACES = 4096
"""At most this many of a batch's tokens or pixels are sampled, to bound the covariance's cost."""


def _sample(places: Tensor) -> Tensor:
    flat = places.reshape(-1, places.shape[-1])
    if len(flat) <= MOST_PLACES:
        return flat
    return flat[torch.randperm(len(flat), generator=torch.Generator().manual_seed(0))[:MOST_PLACES]]


def aligned(outputs: Tensor, tokens: Tensor, lengths: list[int]) -> Tensor:
    """Align a layer's outputs on texts that differ in one span, token by token.

    If the texts differ in length, the outputs over that span are averaged into one position.
    """
    if len(set(lengths)) == 1:
        return outputs[:, : lengths[0]]
    shortest, rows = min(lengths), list(enumerate(lengths))

    def shared(columns: Tensor) -> int:
        return int((columns == columns[0]).all(0).cumprod(0).sum())

    start = min(shared(tokens[:, :shortest]), shortest - 1)
    tails = torch.stack([tokens[row, length - shortest : length].flip(0) for row, length in rows])
    end = min(shared(tails), shortest - 1 - start)
    return torch.stack(
        [
            torch.cat(
                [
                    outputs[row, :start],
                    outputs[row, start : length - end].mean(0, keepdim=True),
                    outputs[row, length - end : length],
                ]
            )
            for row, length in rows
        ]
    )


class SiteStatistics:
    def __init__(self, concepts: Mapping[str, ComparedConcept]) -> None:
        self._concepts = concepts
        self._sums: dict[str, Any] = {}
        self._origin: Tensor | None = None

    def _add(self, name: str, amount: Tensor | int) -> None:
        self._sums[name] = self._sums.get(name, 0) + amount

    def add(self, outputs: Tensor, batch: Batch) -> None:
        """Add a batch of the layer's outputs, of shape (rows, tokens or pixels, channels)."""
        mask = batch.inputs.get("attention_mask")
        if mask is None or mask.shape != outputs.shape[:2]:
            mask = None
        for name, marked in batch.marked.items():
            if name not in self._concepts:  # These rows have no listed word, and should not change.
                rows = batch.rows_of(marked.outputs).unique()
                self._add_ordinary(outputs[rows] if mask is None else outputs[rows][mask[rows] > 0])
            elif self._concepts[name].width:
                self._add_scored(name, outputs, mask, batch, marked)
            else:
                self._add_variants(name, outputs, mask, batch, marked)

    def _add_ordinary(self, outputs: Tensor) -> None:
        places = _sample(outputs)
        if self._origin is None:
            self._origin = places.mean(0)  # Centring the sums reduces rounding error.
        places = places - self._origin
        self._add("count", len(places))
        self._add("sum", places.sum(0))
        self._add("squares", places.T @ places)

    def _add_variants(
        self, name: str, outputs: Tensor, mask: Tensor | None, batch: Batch, marked: Marked
    ) -> None:
        differences = []
        for group in marked.groups.unique():
            rows = batch.rows_of(marked.outputs[marked.groups == group])
            own = outputs[rows]
            if mask is not None:
                own = aligned(own, batch.inputs["input_ids"][rows], mask[rows].sum(1).tolist())
            differences.append((own - own.mean(0)).flatten(0, 1))
        places = _sample(torch.cat(differences))
        self._add(f"differences/{name}", places.T @ places)

    def _add_scored(
        self, name: str, outputs: Tensor, mask: Tensor | None, batch: Batch, marked: Marked
    ) -> None:
        if batch.positions is not None:
            read = outputs[*batch.positions[marked.outputs].T]
        elif mask is None:
            read = outputs[marked.outputs].mean(1)
        else:
            read = ((outputs * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))[marked.outputs]
        values = marked.values - group_means(marked.values, marked.groups)
        self._add(f"values/{name}", values.T @ values)
        self._add(f"products/{name}", values.T @ read)

    def _differences(self, concept: ComparedConcept) -> Tensor:
        """Return the second moment of the changes that a concept causes in the layer's output.

        They are differences between variants of one input, or a regression on the concept's scores.
        """
        own = concept.width
        if not own:
            return torch.as_tensor(self._sums[f"differences/{concept.name}"])
        values = self._sums[f"values/{concept.name}"].double()
        slopes = (values.pinverse() @ self._sums[f"products/{concept.name}"].double())[:own]
        return (slopes.T @ values[:own, :own] @ slopes).float()

    def result(self) -> Artifact:
        count = self._sums["count"]
        offset = self._sums["sum"] / count
        tensors = {
            "mean": offset + self._origin,
            "covariance": self._sums["squares"] / count - offset.outer(offset),
            **{f"concept/{n}": self._differences(each) for n, each in self._concepts.items()},
        }
        return Artifact(tensors, {"count": count})


@contextmanager
def watching(network: Network, sites: Sequence[Site], rows: int) -> Iterator[dict[str, Tensor]]:
    """Record the outputs of the editable layers, of shape (rows, tokens or pixels, channels)."""
    seen: dict[str, Tensor] = {}
    calls: list[dict[str, Tensor]] = []
    at_once = 1 if network.runs_rows_alone else rows

    def hook(site: Site, module: nn.Module, _: Any, output: Any) -> None:
        tensor = first_tensor(output)
        assert tensor is not None
        tensor = channels_last(module, tensor)
        if tensor.ndim == 3 and len(tensor) != at_once == tensor.shape[1]:
            tensor = tensor.transpose(0, 1)
        seen[site.name] = tensor.reshape(at_once, -1, site.width).to(torch.float32, copy=True)

    with ExitStack() as hooks:
        for site in sites:
            module = network.model.get_submodule(site.name)
            hooks.enter_context(module.register_forward_hook(partial(hook, site)))
        if network.runs_rows_alone:
            hooks.enter_context(
                network.model.register_forward_hook(lambda *_: calls.append(dict(seen)))
            )
        yield seen
    for name in seen if calls else ():
        seen[name] = nn.utils.rnn.pad_sequence([call[name][0] for call in calls], batch_first=True)
