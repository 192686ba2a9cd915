"""Represents an edit of a layer, and merges it into the layer's weights."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cct.sources.backbone import Tensors
from cct.sources.whole.sites import Site, channels_last, holder_of, is_transposed
from cct.storage.store import Artifact

LEAST_SHRINKAGE = 1e-3
"""The covariance is shrunk by at least this share, so that it can always be inverted."""


@dataclass(frozen=True)
class Change:
    """A low-rank affine edit of a layer's output y, to `y + y @ read @ write + shift`.

    The three tensors have the shapes (width, rank), (rank, width) and (width).
    """

    read: Tensor
    write: Tensor
    shift: Tensor

    def added(self, given: Tensor, output: Tensor) -> Tensor:
        """Return what the edit adds to a layer's `output`, for the layer's input `given`."""
        return output @ self.read @ self.write + self.shift

    def added_to(self, matrix: Tensor) -> Tensor:
        """Return what the edit adds to a layer's weight `matrix`, of shape (out, in)."""
        return self.write.T @ (self.read.T @ matrix)

    def added_to_bias(self, bias: Tensor) -> Tensor:
        return bias @ self.read @ self.write + self.shift

    def turned(self, generator: torch.Generator) -> "Change":
        """Return a change that moves every output as far as this one, but in a random direction."""
        width = self.write.shape[1]
        turn = torch.linalg.qr(torch.randn(width, width, generator=generator)).Q.to(self.read)
        return replace(self, write=self.write @ turn, shift=self.shift @ turn)


class InputChange(Change):
    """Adds `x @ read @ write + shift` to a dense layer's output, where x is its input."""

    def added(self, given: Tensor, output: Tensor) -> Tensor:
        return given.float() @ self.read @ self.write + self.shift

    def added_to(self, matrix: Tensor) -> Tensor:
        return (self.read @ self.write).T

    def added_to_bias(self, bias: Tensor) -> Tensor:
        return self.shift


@dataclass(frozen=True)
class Whitened:
    """Whitens a layer's outputs y as z = (y - mean) root⁻ᵀ.

    `root` is the Cholesky factor of the outputs' covariance on ordinary inputs.
    """

    mean: Tensor
    root: Tensor

    @classmethod
    def of(cls, site: Site, statistics: Artifact, device: torch.device) -> "Whitened":
        mean, moment = (statistics.tensors[n].to(device).double() for n in ("mean", "covariance"))
        if not site.is_affine:  # With no bias to absorb the mean, use the uncentred moment.
            mean, moment = torch.zeros_like(mean), moment + mean.outer(mean)
        shrinkage = max(LEAST_SHRINKAGE, 0.1 * site.width / statistics.notes["count"])
        variances = moment.diagonal()
        ridge = shrinkage * variances + 1e-6 * variances.mean() + 1e-12
        return cls(mean.float(), torch.linalg.cholesky(moment + ridge.diag()).float())

    def moment(self, raw: Tensor) -> Tensor:
        """Convert a second moment of outputs into the whitened coordinates."""
        half = torch.linalg.solve_triangular(self.root, raw.to(self.root), upper=False)
        return torch.linalg.solve_triangular(self.root, half.T, upper=False)

    def change(self, read: Tensor, write: Tensor) -> Change:
        """Convert the whitened edit `z + z @ read @ write` into a change of the raw outputs."""
        read = torch.linalg.solve_triangular(self.root.T, read, upper=True)
        write = write @ self.root.T
        return Change(read, write, -self.mean @ read @ write)


def folded(model: nn.Module, site: Site, change: Change) -> Tensors:
    """Return a layer's parameters by name, with the edit merged in and their dtype unchanged."""
    module = model.get_submodule(site.name)
    holder = holder_of(module)
    name = site.name if holder is module else f"{site.name}.out_proj"
    matrix = (holder.weight.T if is_transposed(holder) else holder.weight.flatten(1)).float()
    matrix = matrix + change.added_to(matrix)
    weight = matrix.T if is_transposed(holder) else matrix.reshape(holder.weight.shape)
    weights = {f"{name}.weight": weight.to(holder.weight.dtype).contiguous()}
    if getattr(holder, "bias", None) is not None:
        bias = holder.bias.float() + change.added_to_bias(holder.bias.float())
        weights[f"{name}.bias"] = bias.to(holder.bias.dtype)
    elif site.norm is not None:
        norm = holder_of(model.get_submodule(site.norm))
        scale = norm.weight.float() / (norm.running_var.float() + norm.eps).sqrt()
        weights[f"{site.norm}.bias"] = (norm.bias + scale * change.shift).to(norm.bias.dtype)
    return weights


def all_folded(model: nn.Module, changes: Mapping[Site, Change]) -> Tensors:
    weights = Tensors()
    for site, change in changes.items():
        weights |= folded(model, site, change)
    return weights


def _changed(change: Change, module: nn.Module, given: tuple[Any, ...], output: Any) -> Any:
    if isinstance(output, tuple):
        return _changed(change, module, given, output[0]), *output[1:]
    rows = channels_last(module, output).float()
    rows = (rows + change.added(given[0] if given else rows, rows)).to(output.dtype)
    return rows if channels_last(module, output) is output else rows.movedim(-1, 1)


@contextmanager
def hooked(model: nn.Module, changes: Mapping[Site, Change]) -> Iterator[None]:
    """Apply edits as the model runs. Training through them is faster than through the weights."""
    with ExitStack() as hooks:
        for site, change in changes.items():
            module = model.get_submodule(site.name)
            hooks.enter_context(module.register_forward_hook(partial(_changed, change)))
        yield
