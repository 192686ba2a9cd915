"""Holds an edited and an original model's outputs on the same inputs, for metrics to compare."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cct.core.labels import Role
from cct.data.definitions.definition import Definition
from cct.metrics.row_values import RowValues
from cct.metrics.variant_groups import VariantGroups
from cct.nn.groups import group_firsts
from cct.outputs.output import Output

if TYPE_CHECKING:
    from cct.metrics.metric import Metric

ORDINARY = ""
"""The stand-in for a concept's name that marks inputs on which the model should not change."""


def on_templates(concept: str) -> str:
    """Name the rows that hold a concept's filled templates, if it also has natural variants."""
    return f"{concept}\0templates"


def other_words(mark: str) -> str:
    """Name the rows that have unrelated words where the rows named `mark` have listed ones."""
    return f"{mark}\0other words"


def concept_marked(mark: str) -> str:
    """Return the concept that a set of rows belongs to."""
    return mark.partition("\0")[0]


@dataclass(frozen=True, kw_only=True)
class ComparedConcept:
    name: str
    role: Role
    key: str
    """The spec's key that defines the concept, such as `words`."""
    definition: type[Definition]
    width: int = 0
    """The number of numeric score columns that measure this concept, or 0 if it has none.

    They come first in each row's scores, before those of other concepts.
    """
    kept: tuple[int, ...] = ()
    """The indices of the score columns that measure concepts with the role `keep`."""
    contrast: tuple[int, ...] = ()
    """The classes or tokens whose logits are compared. If empty, the model's output type picks."""

    further_marks: tuple[str, ...] = ()
    """Names the concept's other sets of scored rows, from `on_templates` and `other_words`."""

    @property
    def other_word_marks(self) -> list[str]:
        places = (self.name, on_templates(self.name))
        return [mark for mark in map(other_words, places) if mark in self.further_marks]

    def compared(self, output: Output, original: Tensor, groups: Tensor) -> Tensor:
        """Return, for each row, the indices of the logits on which this concept is measured."""
        if not self.contrast:
            return output.compared(original, groups)
        return torch.tensor(self.contrast, device=original.device).expand(len(original), -1)


@dataclass(frozen=True)
class ComparisonSchema:
    """Describes the concepts and labels on which two models are compared, to pick the metrics."""

    concepts: dict[str, ComparedConcept]
    label_metric: str | None
    """The metric that the ordinary rows' labels allow: `accuracy`, `perplexity` or none."""

    further_metrics: tuple[str, ...] = ()
    """The metrics that only this model's kind of output has."""

    @property
    def marks(self) -> set[str]:
        """Names every set of rows that is scored."""
        further = (mark for each in self.concepts.values() for mark in each.further_marks)
        return {ORDINARY, *self.concepts, *further}

    def names(self, *roles: Role) -> tuple[str, ...]:
        return tuple(n for n, each in self.concepts.items() if not roles or each.role in roles)


@dataclass(frozen=True)
class ComparedRows:
    """Both models' outputs on a batch's ordinary inputs, or on its variants for one concept."""

    output: Output
    original: Tensor
    edited: Tensor
    labels: Tensor
    """Each row's true class or token, or `MISSING` if it is unknown."""
    groups: Tensor | None
    """Each row's group of variants, or None for ordinary rows."""

    may_change: Tensor
    """Marks the ordinary texts with a listed word, whose outputs the edit is meant to change."""

    def starts_a_group(self) -> Tensor:
        assert self.groups is not None
        return group_firsts(self.groups) == torch.arange(
            len(self.groups), device=self.groups.device
        )


@dataclass(frozen=True)
class Comparison:
    schema: ComparisonSchema
    variant_groups: dict[str, VariantGroups]
    row_values: dict[tuple["Metric[Any]", str], RowValues]
    """Each metric's value on every row, by metric and concept."""

    def variants(self, concept: str) -> VariantGroups:
        return self.variant_groups[concept]

    def rows(self, metric: "Metric[Any]", concept: str) -> RowValues:
        return self.row_values[metric, concept]

    def decides_like(self, other: object) -> bool:
        return False
