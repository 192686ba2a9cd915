"""An edited model beside its original, on ordinary inputs and on each concept's variants."""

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
"""In place of a concept's name, this marks the outputs that should not change."""


@dataclass(frozen=True, kw_only=True)
class ComparedConcept:
    name: str
    role: Role
    key: str
    """The spec's key that defines the concept, such as `words`."""
    definition: type[Definition]
    width: int = 0
    """If its rows have values, such as words' scores: how many leading columns are its own."""
    kept: tuple[int, ...] = ()
    """The columns of its rows' values that belong to concepts with the role `keep`."""
    contrast: tuple[int, ...] = ()
    """The outputs to compare. By default the kind of output picks them."""

    def compared(self, output: Output, original: Tensor, groups: Tensor) -> Tensor:
        """Return, for each row, the columns of the outputs that count for this concept."""
        if not self.contrast:
            return output.compared(original, groups)
        return torch.tensor(self.contrast, device=original.device).expand(len(original), -1)


@dataclass(frozen=True)
class ComparisonSchema:
    """What a comparison will hold. It decides which metrics apply."""

    concepts: dict[str, ComparedConcept]
    label_metric: str | None
    """The metric that the ordinary rows' labels allow: `accuracy`, `perplexity` or none."""

    def names(self, *roles: Role) -> tuple[str, ...]:
        return tuple(n for n, each in self.concepts.items() if not roles or each.role in roles)


@dataclass(frozen=True)
class ComparedRows:
    """Some rows of one batch: the ordinary ones, or one concept's variants."""

    output: Output
    original: Tensor
    edited: Tensor
    labels: Tensor
    """The right class or token, or `MISSING`."""
    groups: Tensor | None
    """Each row's group of variants, or None for ordinary rows."""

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
    """What each metric's `of_rows` gave, by metric and concept."""

    def variants(self, concept: str) -> VariantGroups:
        return self.variant_groups[concept]

    def rows(self, metric: "Metric[Any]", concept: str) -> RowValues:
        return self.row_values[metric, concept]

    def decides_like(self, other: object) -> bool:
        return False
