"""One concept in a scan: its variants, the model's outputs on them, and the verdict so far."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from cct.core.labels import MISSING
from cct.data.catalogue.entry import Entry
from cct.metrics.accumulator import ScoreAccumulator
from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ComparedConcept, ComparisonSchema
from cct.metrics.variants import FlipRate, Sensitivity, Spread, VariantMetric
from cct.outputs import OUTPUTS
from cct.outputs.output import Output
from cct.workflows.scan.running import Models
from cct.workflows.scan.variants import Group

RESAMPLES = 2000
"""The intervals' ends are far out in the tails, so they need more resamples than usual."""

NOTABLE_FLIP_RATE = 0.02
"""Flips in this share of the pairs matter, however small the changes behind them are."""

GROUPS_AT_ONCE = 32
"""This many inputs' variants are made and run together, which bounds the images in memory."""

REACTS, UNSURE, NO_EFFECT = VERDICTS = ("reacts", "unsure", "no_effect")
Figure = dict[str, float]


@dataclass(frozen=True)
class Measured:
    group: Group
    outputs: Tensor
    """Of shape (models, variants, outputs)."""
    columns: Sequence[int]
    """For a language model, the tokens whose logits were kept."""


def verdict_of(figures: dict[str, Figure], size: float) -> str:
    """Judge a reaction by its intervals. `size` is the spread that is enough to matter."""
    spread, flips = figures["spread"], figures["flip_rate"]
    if spread["low"] >= size or flips["low"] >= NOTABLE_FLIP_RATE:
        return REACTS
    return NO_EFFECT if spread["high"] < size and flips["mean"] < NOTABLE_FLIP_RATE else UNSURE


def _marked(measured: Sequence[Measured]) -> Marked:
    uses = Counter(word for each in measured for word in each.group.words)
    # The bootstrap resamples only words that occur in several texts, and never he and she.
    units = {word: number for number, word in enumerate(uses) if uses[word] > 1}
    groups, words = [], []
    for number, each in enumerate(measured):
        own, count = each.group.words, each.outputs.shape[1]
        groups += [number] * count
        words += (
            [units.get(w, MISSING) for w in own] if each.group.is_a_sample else [MISSING] * count
        )
    rows = torch.arange(len(groups))
    unlabelled, no_values = torch.full_like(rows, MISSING), torch.zeros(len(rows), 0)
    return Marked(rows, torch.tensor(groups), torch.tensor(words), unlabelled, no_values)


@dataclass
class ConceptTrial:
    entry: Entry
    concept: ComparedConcept
    tokens: Sequence[int]
    """The tokens that a language model is compared on. If empty, it is on the likeliest ones."""
    groups: Iterator[Group]
    models: Models
    tail: float
    """The probability that an interval leaves in each tail."""
    measured: list[Measured] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    is_exhausted: bool = False

    @property
    def output(self) -> Output:
        """The kind of output. A language model is read as a classifier over a few tokens."""
        return OUTPUTS["classes"] if self.models.scanned.per_token else self.models.output

    @property
    def rows(self) -> int:
        """The number of rows that the model ran for this concept alone."""
        return sum(m.outputs.shape[1] - (m.group.original is not None) for m in self.measured)

    def _run(self, groups: list[Group]) -> Iterator[Measured]:
        variants = [each.make()[each.original is not None :] for each in groups]
        outputs = self.models.outputs([item for own in variants for item in own], self.tokens)
        originals = [each.original for each in groups if each.original is not None]
        if originals:
            outputs = torch.stack([self.models.ordinary(originals), outputs], 2).flatten(1, 2)
        sizes = [len(own) + bool(originals) for own in variants]
        for group, own in zip(groups, outputs.split(sizes, 1), strict=True):
            if self.models.scanned.per_token and not self.tokens:
                likeliest = self.output.compared(
                    own[0], torch.zeros(own.shape[1], dtype=torch.long)
                )
                yield Measured(group, own[..., likeliest[0]], likeliest[0].tolist())
            else:
                yield Measured(group, own, self.tokens)

    def extend_to(self, count: int) -> None:
        """Try further inputs until there are `count`, and estimate the figures again."""
        while len(self.measured) < count and not self.is_exhausted:
            wanted = min(GROUPS_AT_ONCE, count - len(self.measured))
            groups = list(islice(self.groups, wanted))
            self.is_exhausted = len(groups) < wanted
            self.measured += self._run(groups) if groups else []
        self.figures = self.estimates(self.measured)

    def estimates(self, measured: Sequence[Measured], model: int = -1) -> dict[str, Figure]:
        """Estimate a model's reaction on these inputs, and its share of the compared model's."""
        outputs, name = torch.cat([each.outputs for each in measured], 1), self.concept.name
        scores = ScoreAccumulator(ComparisonSchema({name: self.concept}, None), self.output)
        scores.add(Batch({}, None, outputs[0], {name: _marked(measured)}), outputs[model])
        observed = scores.comparison(RESAMPLES)
        metrics: dict[str, VariantMetric] = {"spread": Spread(), "flip_rate": FlipRate()}
        if model and len(outputs) > 1:
            metrics["sensitivity"] = Sensitivity()
        figures = {}
        for key, metric in metrics.items():
            draws = metric.score(observed, name)
            figures[key] = metric.bounds([observed.variants(name)], draws, self.tail).around(
                draws[0]
            )
        return figures

    def rows_to_settle(self, size: float) -> float:
        """Guess how many more rows would take the spread's interval clear of `size`."""
        spread = {k: math.log(max(v, 1e-9)) for k, v in self.figures["spread"].items()}
        margin, distance = (spread["high"] - spread["low"]) / 2, spread["mean"] - math.log(size)
        return float(self.rows * max(1, margin**2 / max(distance**2, 1e-9) - 1))
