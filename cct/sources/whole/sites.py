"""Finds a model's edit sites: the linear modules that write each block's output.

Sites are found by running the model, and not from a list of architectures. An affine edit of a
site's output folds into its weight and bias, or into the batch norm that follows it.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cct.core.errors import InputError, not_one_of
from cct.sources.backbone import first_tensor

PARTS = ("attention", "mlp", "blocks")
TABLE = "embeddings"
"""The name of the site that is a text model's table of token embeddings."""
_BAND = re.compile(rf"({'|'.join(PARTS)}):(\d+)(?:-(\d+))?")
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def is_transposed(module: nn.Module) -> bool:
    """Tell whether the weight has the shape (in, out), as in GPT-2's layers and in a table."""
    return type(module).__name__ == "Conv1D" or isinstance(module, nn.Embedding)


def is_dense(module: nn.Module) -> bool:
    """Tell whether the module just multiplies its input by a matrix, and adds a bias."""
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def _is_linear(module: nn.Module) -> bool:
    if isinstance(module, _CONVOLUTIONS):
        return module.groups == 1
    return isinstance(module, nn.MultiheadAttention) or is_dense(module)


def holder_of(module: nn.Module) -> Any:
    """Return the module that holds the output weight, which for torch's attention is `out_proj`."""
    return module.out_proj if isinstance(module, nn.MultiheadAttention) else module


def channels_last(module: nn.Module, output: Tensor) -> Tensor:
    return output.movedim(1, -1) if isinstance(module, _CONVOLUTIONS) else output


@dataclass(frozen=True)
class Site:
    """A linear or convolutional module into whose weights an edit can be folded."""

    name: str
    block: int
    part: str
    """The branch that holds this module: `attention`, `mlp`, or `blocks` if its block has one.

    For the table of token embeddings, it is `TABLE`.
    """
    width: int
    norm: str | None
    """The name of the following batch norm, whose bias is edited if the module has none."""
    is_affine: bool
    """Whether there is a bias to edit. Without one, an edit must be purely linear."""


@dataclass(frozen=True)
class Structure:
    blocks: tuple[str, ...]
    sites: tuple[Site, ...]
    can_skip_blocks: bool = False
    """Whether a forward pass can start from a block's cached output, skipping earlier blocks."""

    def band(self, name: str) -> tuple[Site, ...]:
        """Return the editable modules that `name` selects.

        It is a branch and a range of blocks, such as `attention:3-5`, or a module such as `layer3`.
        `embeddings` is the table of tokens, and `+` joins several names.
        """
        if "+" in name:
            return tuple(dict.fromkeys(s for part in name.split("+") for s in self.band(part)))
        if found := _BAND.fullmatch(name):
            first, last = int(found[2]), int(found[3] or found[2])
            sites = [s for s in self.sites if first <= s.block <= last < len(self.blocks)]
            sites = [s for s in sites if s.part != TABLE and found[1] in ("blocks", s.part)]
        else:
            sites = [s for s in self.sites if f"{s.name}.".startswith(f"{name}.")]
            sites = sites or [site for site in self.sites if site.part == name == TABLE]
        if not sites:
            raise not_one_of("space.layer", "site", name, [*self.usual_bands(), *self.blocks])
        return tuple(sites)

    def usual_bands(self) -> list[str]:
        """List the ranges of blocks that a sweep tries to edit by default.

        For a CNN they follow its stages. Otherwise they are each half of the blocks, and all
        blocks.
        """
        stages = [block.rpartition(".")[0] for block in self.blocks]
        count = len(stages)
        if 1 < len(set(stages)) < count:
            starts = [n for n in range(count) if not n or stages[n] != stages[n - 1]]
            spans = [*zip(starts, [*starts[1:], count], strict=True)]
            spans += [(start, count) for start in starts[1:-1]]
        else:
            spans = [(count // 2, count), (0, count // 2), (0, count)]
        bands = [
            f"{part}:{start}-{stop - 1}" if stop - 1 > start else f"{part}:{start}"
            for start, stop in spans
            for part in PARTS
            if any(
                start <= site.block < stop and site.part != TABLE and part in ("blocks", site.part)
                for site in self.sites
            )
        ]
        if any(site.part == TABLE for site in self.sites):
            bands.append(f"{TABLE}+{max(bands, key=lambda band: len(self.band(band)))}")
        return list(dict.fromkeys(bands))


@dataclass(frozen=True)
class _Call:
    given: Tensor | None
    output: Tensor


def _calls(model: nn.Module, run: Callable[[], Any]) -> dict[str, _Call]:
    """Run the model and record each module's input and output, in the order that they finish."""
    calls: dict[str, _Call] = {}

    def hook(name: str, _: nn.Module, given: Any, output: Any) -> None:
        if (tensor := first_tensor(output)) is not None:
            calls.setdefault(name, _Call(first_tensor(given), tensor))

    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        run()
    return calls


def _blocks(model: nn.Module, calls: dict[str, _Call], linear: list[str]) -> list[str]:
    """Find the model's repeated blocks, such as transformer layers or residual blocks.

    A block has several linear modules, sits in a list of mostly such modules, and holds no block.
    """
    inside = Counter(name[:dot] for name in linear for dot in range(len(name)) if name[dot] == ".")
    found = set()
    for name, module in model.named_modules():
        if isinstance(module, nn.ModuleList | nn.Sequential):
            members = [f"{name}.{child}".lstrip(".") for child, _ in module.named_children()]
            deep = [member for member in members if inside[member] > 1 and member in calls]
            if 2 * len(deep) > sum(bool(inside[member]) or member in linear for member in members):
                found.update(deep)
    return [
        n for n in calls if n in found and not any(other.startswith(f"{n}.") for other in found)
    ]


def _writers(model: nn.Module, block: str, calls: dict[str, _Call], linear: list[str]) -> list[str]:
    """Find the last linear module of each branch of a block, such as attention and the MLP."""
    whole, branches = calls[block], dict[str, list[str]]()
    for name in (each for each in linear if f"{each}.".startswith(f"{block}.")):
        branches.setdefault(".".join(name.split(".")[: block.count(".") + 2]), []).append(name)
    last = {
        branch: name
        for branch, names in branches.items()
        for name in names
        if calls[name].output.numel() == whole.output.numel()
    }
    if not any(isinstance(model.get_submodule(name), _CONVOLUTIONS) for name in last.values()):
        return list(last.values())[-2:]
    # Skip a single convolution that reads the block's input: it is a shortcut or a first layer.
    lone = [b for b in last if len(branches[b]) == 1 and calls.get(b, whole).given is whole.given]
    return ([name for branch, name in last.items() if branch not in lone] or [*last.values()])[-1:]


def find_sites(model: nn.Module, run: Callable[[], Any]) -> Structure:
    """Find the model's repeated blocks, and the modules in them whose weights can be edited.

    `run` must call the model on a few rows, so that the order of its modules can be recorded.
    """
    calls, modules = _calls(model, run), dict(model.named_modules())
    uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
    linear = [name for name in calls if _is_linear(modules[name])]
    # If the model has no repeated blocks, treat each linear module before the head as a block.
    blocks = _blocks(model, calls, linear) or linear[:-1] or linear
    norms = [n for n in calls if isinstance(modules[n], nn.modules.batchnorm._BatchNorm)]
    sites = []
    for position, block in enumerate(blocks):
        writers = _writers(model, block, calls, linear)
        for name, part in zip(writers, PARTS if len(writers) > 1 else PARTS[-1:], strict=False):
            holder, output = holder_of(modules[name]), calls[name].output
            # Skip weights that another module shares, or that are computed, as by weight norm.
            if uses[id(holder.weight)] == 1:
                after = (n for n in norms if calls[n].given is output and modules[n].affine)
                norm = next(after, None) if holder.bias is None else None
                width = channels_last(modules[name], output).shape[-1]
                sites.append(
                    Site(name, position, part, width, norm, holder.bias is not None or bool(norm))
                )
    if not sites:
        raise InputError(
            "source: the model has no linear or convolutional layer that an edit could fold into. "
            "Remove `space.transfer`, to edit its features under a new head."
        )
    return Structure(tuple(blocks), tuple(sites))


def table_site(model: nn.Module) -> Site | None:
    """Return a text model's table of token embeddings, unless its output layer shares it."""
    table = getattr(model, "get_input_embeddings", lambda: None)()
    if not isinstance(table, nn.Embedding):
        return None
    uses = [n for n, p in model.named_parameters(remove_duplicate=False) if p is table.weight]
    if len(uses) != 1:
        return None
    return Site(uses[0].removesuffix(".weight"), 0, TABLE, table.embedding_dim, None, False)
