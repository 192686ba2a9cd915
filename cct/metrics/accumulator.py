"""Reduces each batch's outputs to a few numbers a row, since all logits would not fit in memory."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.metrics import METRICS
from cct.metrics.batch import Batch
from cct.metrics.bootstrap import Resampler
from cct.metrics.comparison import (
    ORDINARY,
    ComparedConcept,
    ComparedRows,
    Comparison,
    ComparisonSchema,
    concept_marked,
)
from cct.metrics.metric import Metric
from cct.metrics.row_values import RowValues
from cct.metrics.variant_groups import Reaction, VariantGroups
from cct.outputs.output import Output

Columns = dict[Any, Tensor]


class ScoreAccumulator:
    """Collects an edited model's outputs batch by batch, and makes a `Comparison` of them."""

    def __init__(self, schema: ComparisonSchema, output: Output) -> None:
        self._schema, self._output = schema, output
        self._columns: dict[str, list[Columns]] = defaultdict(list)
        self._fixed_outputs: dict[str, Tensor] = {}

    @property
    def has_everything(self) -> bool:
        """Whether ordinary inputs and every concept's variants have been seen."""
        return self._columns.keys() == self._schema.marks

    def add(self, batch: Batch, outputs: Tensor) -> None:
        if not outputs.isfinite().all():
            raise ArithmeticError("the edited model gives NaN or infinity")
        for name, marked in batch.marked.items():
            original, edited = batch.reference[marked.outputs].float(), outputs[marked.outputs]
            groups = None if name == ORDINARY else marked.groups
            rows = ComparedRows(
                self._output, original, edited, marked.labels, groups, batch.may_change(name)
            )
            columns: Columns = dict(vars(marked))
            for metric in METRICS.values() if concept_marked(name) == name else ():
                values = metric.of_rows(rows) if metric.applies(self._schema, name) else None
                if values is not None:
                    columns[metric] = values
            if name != ORDINARY:
                columns |= self._reaction(self._concept_of(name), rows, marked.groups)
            self._columns[name].append({key: each.cpu() for key, each in columns.items()})

    def _concept_of(self, mark: str) -> ComparedConcept:
        concept = self._schema.concepts[concept_marked(mark)]
        if mark in concept.other_word_marks:  # Other words have no scores, and move any output.
            return replace(concept, width=0, contrast=())
        return concept

    def _reaction(self, concept: ComparedConcept, rows: ComparedRows, groups: Tensor) -> Columns:
        output = self._output
        if concept.definition.has_variants:
            compared = concept.compared(output, rows.original, groups)
        else:  # A labelled concept's groups span batches, so compare the same logits in all.
            first = concept.compared(output, rows.original, torch.zeros_like(groups))[0]
            compared = self._fixed_outputs.setdefault(concept.name, first).expand(len(groups), -1)
        before, after = rows.original.gather(1, compared), rows.edited.gather(1, compared)
        return {
            "before": output.coordinates(before.double()),
            "after": output.coordinates(after.double()),
            "decision": output.decide(after if concept.contrast else rows.edited),
        }

    def _joined(self, name: str) -> dict[Any, np.ndarray]:
        parts = self._columns[name]
        joined = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        return {n: (t.double() if t.is_floating_point() else t).numpy() for n, t in joined.items()}

    def comparison(self, resamples: int) -> Comparison:
        variants, row_values = {}, {}
        for name in self._columns:
            columns = self._joined(name)
            units = columns["units" if name == ORDINARY else "groups"]
            resampler = Resampler(units, resamples)
            for key, values in columns.items():
                if isinstance(key, Metric):
                    row_values[key, name] = RowValues(values, units, resampler)
            if name != ORDINARY:
                concept = self._concept_of(name)
                variants[name] = VariantGroups(
                    columns["groups"],
                    columns["decision"],
                    Reaction(columns["before"], columns["after"]),
                    resamples,
                    # A labelled concept's groups are classes, so resample only its rows.
                    group_units=columns["groups"] if concept.definition.has_variants else None,
                    row_units=columns["units"],
                    values=columns["values"],
                    own_values=concept.width,
                )
        return Comparison(self._schema, variants, row_values)
