"""Edits that are trained: a low-rank term on each site, or every weight as the baseline does."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from cct.editing.folding import Change, folded
from cct.editing.losses import Loss
from cct.editing.workspace import Workspace
from cct.nn.context import Context
from cct.sources.backbone import Tensors
from cct.sources.whole.sites import Site
from cct.storage.store import Key

WARM_UP = 0.05
STEPS_IN_AN_EPOCH = 10
"""How often the loss is reported, and a trial may be stopped."""


@dataclass(frozen=True, kw_only=True)
class TrainedOptions:
    rank: PositiveInt = 8
    steps: PositiveInt = 150
    learning_rate: PositiveFloat = 0.003


def _steps(space: Workspace, suppress: Sequence[str]) -> Iterator[list[Key]]:
    """Each step has one batch of each sort: ordinary inputs, and each concept's variants."""
    sorts: dict[tuple[str, ...], list[Key]] = {}
    unused = set(space.task.names("search")) - set(suppress)
    for key in space.task.train:
        if not unused.issuperset(marks := space.marks(key)):
            sorts.setdefault(marks, []).append(key)

    def shuffled(keys: list[Key]) -> Iterator[Key]:
        while True:
            yield from (keys[n] for n in torch.randperm(len(keys)).tolist())

    return map(list, zip(*map(shuffled, sorts.values()), strict=True))


def _train(
    space: Workspace,
    suppress: Sequence[str],
    pull: float,
    optimiser: torch.optim.Optimizer,
    weights: Callable[[], Tensors],
    first: int,
    steps: int,
    context: Context,
) -> None:
    loss, replay = Loss(space, space.task.train, suppress, pull), space.new_replay()
    (group,) = optimiser.param_groups
    rate, summed = group["lr"], 0.0
    for step, keys in zip(range(1, steps + 1), _steps(space, suppress), strict=False):
        done = (step - 1) / steps
        group["lr"] = rate * min(1, done / WARM_UP + 0.1, 2 * (1 - done))
        optimiser.zero_grad()
        current = weights()
        batches = {key: space.batch(key) for key in keys}
        total = sum(loss(replay.logits(k, b, current, first), b) for k, b in batches.items())
        assert isinstance(total, Tensor)
        total.backward()
        nn.utils.clip_grad_norm_(group["params"], 1.0)
        optimiser.step()
        summed += total.item() / STEPS_IN_AN_EPOCH
        if step % STEPS_IN_AN_EPOCH == 0:
            context.end_epoch("edit", step // STEPS_IN_AN_EPOCH, {"loss": summed})
            summed = 0.0


def train_low_rank(
    space: Workspace,
    sites: Sequence[Site],
    suppress: tuple[str, ...],
    pull: float,
    context: Context,
) -> dict[str, Change]:
    """Each term starts at zero, and reads random directions."""
    options = TrainedOptions(**space.task.options["trained"])
    generator, parameters = torch.Generator().manual_seed(context.seed), {}
    for site in sites:
        read = torch.randn(site.width, options.rank, generator=generator) / site.width**0.5
        parameters[site] = [
            t.to(space.device).requires_grad_() for t in (read, torch.zeros(read.T.shape))
        ]

    def change(site: Site) -> Change:
        read, write = parameters[site]
        return Change(read, write, torch.zeros(site.width, device=space.device))

    def weights() -> Tensors:
        return {n: t for s in sites for n, t in folded(space.network.model, s, change(s)).items()}

    with context.seeded():
        optimiser = torch.optim.Adam(itertools.chain(*parameters.values()), options.learning_rate)
        first = min(site.block for site in sites)
        _train(space, suppress, pull, optimiser, weights, first, options.steps, context)
    with torch.no_grad():
        return {site.name: change(site) for site in sites}


def fine_tune(
    space: Workspace,
    suppress: tuple[str, ...],
    pull: float,
    learning_rate: float,
    steps: int,
    context: Context,
) -> Tensors:
    """Counterfactual fine-tuning: every weight of the blocks, on the same loss."""
    inside = tuple(f"{block}." for block in space.task.structure.blocks)
    original = {n: p for n, p in space.network.model.named_parameters() if n.startswith(inside)}
    trained = {n: p.to(torch.float32, copy=True).requires_grad_() for n, p in original.items()}

    def weights() -> Tensors:
        return {name: each.to(original[name].dtype) for name, each in trained.items()}

    with context.seeded():
        optimiser = torch.optim.Adam(trained.values(), learning_rate, fused=True)
        _train(space, suppress, pull, optimiser, weights, 0, steps, context)
    return {name: each.detach() for name, each in weights().items()}
