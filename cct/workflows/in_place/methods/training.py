"""Edits trained by gradient descent: a low-rank term on each layer, or full fine-tuning."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from cct.core.errors import InputError
from cct.core.parameters import Parameter, Range
from cct.metrics.comparison import ORDINARY, concept_marked
from cct.nn.context import Context
from cct.nn.half_precision import Bfloat16Products
from cct.outputs.output import Defaults
from cct.records.recipe import Edit
from cct.sources.backbone import Tensors
from cct.sources.whole.sites import TABLE, Site, holder_of, is_dense
from cct.storage.store import Key
from cct.workflows.in_place.methods.losses import Loss
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.methods.token_merge import TokenMerge, first_merge
from cct.workflows.in_place.trial.folding import Change, InputChange, hooked
from cct.workflows.in_place.trial.task import LISTS_IN_A_STEP
from cct.workflows.in_place.trial.workspace import Workspace

WARM_UP = 0.05
"""The learning rate warms up over this share of training, as Adam's first steps are unreliable."""
STEPS_IN_AN_EPOCH = 10
"""The loss is reported, and a trial may be saved or stopped, after this many steps."""
TEXT_LEARNING_RATE = 0.001
"""The learning rate for text. At the rate for images, a text model drifts several times as far."""
PULL = Parameter("pull", float, Range(0.25, 25.0, log=True), least=1e-9)


@dataclass(frozen=True, kw_only=True)
class TrainedOptions:
    rank: PositiveInt = 8
    steps: PositiveInt
    learning_rate: PositiveFloat = 0.003


def _schedule(space: Workspace, suppress: Sequence[str], steps: int) -> list[tuple[Key, ...]]:
    """Pick each step's batches: one of ordinary inputs, and one of each concept's variants."""
    batch_kinds: dict[tuple[str, ...], list[Key]] = {}
    unused = set(space.task.schema.names("search")) - set(suppress)
    for key in space.task.train:
        marks = space.marks(key)
        if not unused.issuperset(map(concept_marked, marks)):
            batch_kinds.setdefault(marks, []).append(key)

    def shuffled(keys: list[Key]) -> Iterator[Key]:
        while True:
            yield from (keys[n] for n in torch.randperm(len(keys)).tolist())

    streams = {marks: shuffled(keys) for marks, keys in batch_kinds.items()}
    lists = [marks for marks in streams if ORDINARY not in marks]
    if not space.task.lists_take_turns or len(lists) <= LISTS_IN_A_STEP:
        return list(islice(zip(*streams.values(), strict=True), steps))
    always, turns = [marks for marks in streams if ORDINARY in marks], cycle(lists)
    return [
        tuple(next(streams[marks]) for marks in (*always, *islice(turns, LISTS_IN_A_STEP)))
        for _ in range(steps)
    ]


def train(
    space: Workspace,
    edit: Edit,
    parameters: nn.ParameterList,
    weights: Callable[[], Tensors],
    *,
    first_block: int,
    steps: int,
    rate: float,
    context: Context,
) -> None:
    """Train `parameters` by Adam. Calling `weights` builds the edited weights from them."""
    loss = Loss(space, space.task.train, edit.concepts, edit.method.values[PULL.name])
    replay, optimiser = space.new_replay(), torch.optim.Adam(parameters, rate, fused=True)
    is_rounded = space.trains_in_bfloat16

    def step(keys: Sequence[Key], done: float) -> float:
        optimiser.param_groups[0]["lr"] = rate * min(1, done / WARM_UP + 0.1, 2 * (1 - done))
        optimiser.zero_grad()
        current, losses = weights(), []
        multiplied = (space.block_weights | current).values()
        for key in keys:
            batch = space.batch(key)
            with Bfloat16Products(multiplied) if is_rounded else nullcontext():
                logits = replay.logits(key, batch, current, first_block)
            losses.append(loss(logits, batch))
        total = torch.stack(losses).sum()
        total.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        return total.item()

    with context.seeded():
        schedule = _schedule(space, edit.concepts, steps)
        for epoch in context.epochs(math.ceil(steps / STEPS_IN_AN_EPOCH), parameters, optimiser):
            numbers = range(steps)[(epoch - 1) * STEPS_IN_AN_EPOCH : epoch * STEPS_IN_AN_EPOCH]
            mean = fmean(step(schedule[number], number / steps) for number in numbers)
            context.end_epoch("edit", epoch, {"loss": mean})


class TrainedLowRank(WeightMethod):
    """Trains a low-rank term on each edited layer. One factor starts random, the other at zero.

    In the table of token embeddings, it trains a `TokenMerge` instead.
    """

    parameter, is_trained = PULL, True

    def options(self, modality: str, defaults: Defaults) -> TrainedOptions:
        if modality == "text":
            return TrainedOptions(steps=defaults.steps, learning_rate=TEXT_LEARNING_RATE)
        return TrainedOptions(steps=defaults.steps)

    def kind_of_change(self, space: Workspace, site: Site) -> type[Change]:
        if site.part == TABLE:
            return TokenMerge
        is_plain = is_dense(space.network.model.get_submodule(site.name))
        return InputChange if is_plain and space.task.edits_layer_inputs else Change

    def _untrained(
        self, space: Workspace, site: Site, rank: int, generator: torch.Generator
    ) -> Change:
        kind, width = self.kind_of_change(space, site), site.width
        if kind is InputChange:
            width = holder_of(space.network.model.get_submodule(site.name)).weight.numel() // width
        read = torch.randn(width, rank, generator=generator) / width**0.5
        return kind(
            nn.Parameter(read.to(space.device)),
            nn.Parameter(torch.zeros(rank, site.width, device=space.device)),
            torch.zeros(site.width, device=space.device),
        )

    def changes(
        self, space: Workspace, sites: Sequence[Site], edit: Edit, context: Context
    ) -> dict[Site, Change]:
        options = TrainedOptions(**space.task.options[edit.method.name])
        generator, changes = torch.Generator().manual_seed(context.seed), dict[Site, Change]()
        for site in sites:
            if site.part == TABLE:
                changes[site] = first_merge(space, site, edit.concepts)
            else:
                changes[site] = self._untrained(space, site, options.rank, generator)
        parts = (part for each in changes.values() for part in vars(each).values())
        with hooked(space.network.model, changes):
            train(
                space,
                edit,
                nn.ParameterList(part for part in parts if part.requires_grad),
                dict,
                first_block=min(site.block for site in sites),
                steps=options.steps,
                rate=options.learning_rate,
                context=context,
            )
        return changes


def fine_tune(space: Workspace, edit: Edit, context: Context) -> Tensors:
    """Run the counterfactual fine-tuning baseline, which trains every weight of the blocks.

    It uses the same loss as the trained low-rank edit.
    """
    values = edit.method.values
    if "steps" not in values:
        raise InputError(
            "cct 0.2 trained this fine_tuning for a set time, so it cannot be trained again to "
            "the same model, and the store no longer has it. Run the sweep with more trials, "
            "which trains a new one."
        )
    original = space.block_weights
    trained = {n: nn.Parameter(p.to(torch.float32, copy=True)) for n, p in original.items()}

    def weights() -> Tensors:
        return {name: each.to(original[name].dtype) for name, each in trained.items()}

    train(
        space,
        edit,
        nn.ParameterList(trained.values()),
        weights,
        first_block=0,
        steps=values["steps"],
        rate=values["rate"],
        context=context,
    )
    return weights()
