"""An edited model's metrics against the original, with paired bootstrap draws."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cct.core.labels import MISSING, Codes
from cct.editing.batch import ORDINARY, Batch, Marked, group_firsts, group_means
from cct.editing.task import EditedConcept
from cct.metrics.bootstrap import Draws, ratio
from cct.metrics.intervals.means import MeanAccuracy

COMPARED = 10
"""Of many outputs, the log-odds among so many count: those that the original finds likeliest."""
HIGHER_IS_BETTER = ("agreement", "accuracy")
Columns = dict[str, np.ndarray]


def divergence(original: Tensor, edited: Tensor) -> Tensor:
    """KL(original ‖ edited) for each row of logits."""
    before = original.log_softmax(1)
    return (before.exp() * (before - edited.log_softmax(1))).sum(1)


def compared_outputs(concept: EditedConcept, original: Tensor, groups: Tensor) -> Tensor:
    """For each row, the outputs whose log-odds count. They are the same within a group."""
    count = original.shape[1]
    if concept.contrast or count <= COMPARED:
        fixed = torch.tensor(concept.contrast or range(count), device=original.device)
        return fixed.expand(len(original), -1)
    return group_means(original.softmax(1), groups).topk(COMPARED).indices


def metric_names(concepts: Iterable[EditedConcept], labelled: str | None) -> list[str]:
    """`labelled` is what the rows' labels give: `accuracy`, `perplexity` or nothing."""
    names = ["sensitivity", "drift", "agreement", *filter(None, [labelled])]
    for concept in concepts:
        own = ["sensitivity", "spread", *["flip_rate"] * (concept.way != "columns")]
        own += ["accuracy"] * (concept.way == "transform" and labelled == "accuracy")
        own += ["variant_drift"] * (concept.way == "words")
        names += [f"{metric}/{concept.name}" for metric in own]
        names += [n for n in ("flip_rate", "variant_drift") if n in own and concept.role != "keep"]
    return list(dict.fromkeys(names))


def _weights(ids: Codes, resamples: int, seed: int) -> Draws:
    """(draws, rows): how often each row's id is drawn. The first draw takes each once."""
    distinct, inverse = np.unique(ids, return_inverse=True)
    chances = np.full(len(distinct), 1 / len(distinct))
    drawn = np.random.default_rng(seed).multinomial(len(distinct), chances, resamples)
    return np.vstack([np.ones(len(distinct)), drawn])[:, inverse]


def _mean(values: np.ndarray, weights: Draws) -> Draws:
    """Over the last axis, of the values that are not NaN."""
    known = ~np.isnan(values)
    return ratio((np.where(known, values, 0) * weights).sum(-1), (known * weights).sum(-1))


class _Groups:
    """A concept's outputs in their groups. Words and groups are resampled independently."""

    def __init__(self, columns: Columns, concept: EditedConcept, resamples: int) -> None:
        distinct, self.of_row = np.unique(columns["groups"], return_inverse=True)
        rows = np.arange(len(self.of_row))
        self._members = csr_array((np.ones(len(rows)), (self.of_row, rows)))
        # A label column's groups are classes, which are no sample. Its rows are.
        self.weights = _weights(distinct, resamples * (concept.way != "columns"), 1)
        self.row_weights = _weights(columns["units"], resamples, 2)
        self.row_weights[:, columns["units"] == MISSING] = 1
        self.sizes = self.sums(np.ones(len(rows)))

    def sums(self, values: np.ndarray) -> Draws:
        """(draws, groups)"""
        return np.asarray((self._members @ (self.row_weights * values).T).T)

    def covariances(self, first: np.ndarray, second: np.ndarray) -> Draws:
        """Within each group, as (draws, groups)."""
        means = [ratio(self.sums(each), self.sizes) for each in (first, second, first * second)]
        return means[2] - means[0] * means[1]

    def pooled(self, first: np.ndarray, second: np.ndarray) -> Draws:
        """The covariance within groups of each two columns, as (draws, first's, second's)."""
        weights = self.weights * self.sizes
        pairs = [[_mean(self.covariances(a, b), weights) for b in second.T] for a in first.T]
        return np.nan_to_num(np.array(pairs).transpose(2, 0, 1))

    def spread(self, logits: np.ndarray, values: np.ndarray, own: int) -> Draws:
        """The log-odds' standard deviation, or that of the part which the values explain."""
        logits = logits - logits.mean(1, keepdims=True)
        scale = 2 / (logits.shape[1] - 1)  # From centred logits to the log-odds of two of them.
        if not own:
            variances = np.sum([self.covariances(each, each) for each in logits.T], axis=0)
            return _mean(np.sqrt(scale * variances.clip(min=0)), self.weights)
        moment = self.pooled(values, values)
        slopes = (np.linalg.pinv(moment) @ self.pooled(values, logits))[:, :own]
        explained = np.einsum("dak,dab,dbk->d", slopes, moment[:, :own, :own], slopes)
        return np.asarray(np.sqrt(scale * explained.clip(min=0)))

    def flip_rate(self, choices: Codes) -> Draws:
        cells, cell_of_row = np.unique([self.of_row, choices], axis=1, return_inverse=True)
        rows = np.arange(len(choices))
        in_cell = (
            csr_array((np.ones(len(rows)), (cell_of_row.ravel(), rows))) @ self.row_weights.T
        ).T
        alike = np.zeros_like(self.sizes)
        np.add.at(alike.T, cells[0], (in_cell**2).T)
        # A word that is drawn twice makes no pair with itself.
        pairs = self.sizes**2 - (self._members @ (self.row_weights**2).T).T
        return _mean(ratio(self.sizes**2 - alike, pairs), self.weights)


class Tally:
    """Reduces each batch's logits to a few numbers a row, and those to metrics."""

    def __init__(self, concepts: Mapping[str, EditedConcept], labelled: str | None) -> None:
        self._concepts, self._labelled = concepts, labelled
        self._columns: dict[str, list[dict[str, Tensor]]] = defaultdict(list)
        self._fixed: dict[str, Tensor] = {}

    def add(self, batch: Batch, logits: Tensor) -> None:
        if not logits.isfinite().all():
            raise ArithmeticError("the edited model gives NaN or infinity")
        for name, marked in batch.marked.items():
            original, edited = batch.reference[marked.outputs].float(), logits[marked.outputs]
            chances = edited.log_softmax(1).gather(1, marked.labels.clamp_min(0)[:, None])[:, 0]
            known = torch.where(marked.labels == MISSING, torch.nan, 1)
            columns = {
                "right": known * (edited.argmax(1) == marked.labels),
                "loss": -known * chances,
            }
            if name == ORDINARY:
                columns["drift"] = divergence(original, edited).clamp_min(0)
                columns["agreement"] = (original.argmax(1) == edited.argmax(1)).float()
            else:
                columns |= self._of_variants(self._concepts[name], original, edited, marked)
            self._columns[name].append({n: t.cpu() for n, t in (vars(marked) | columns).items()})

    def _of_variants(
        self, concept: EditedConcept, original: Tensor, edited: Tensor, marked: Marked
    ) -> dict[str, Tensor]:
        if concept.way == "columns":  # Its groups span batches, so one choice must serve all.
            chosen = compared_outputs(concept, original, marked.groups * 0)[0]
            outputs = self._fixed.setdefault(concept.name, chosen).expand(len(original), -1)
        else:
            outputs = compared_outputs(concept, original, marked.groups)
        means = (group_means(each, marked.groups) for each in (original, edited))
        return {
            "before": original.gather(1, outputs),
            "after": edited.gather(1, outputs),
            "choice": (edited.gather(1, outputs) if concept.contrast else edited).argmax(1),
            "drift": divergence(*means).clamp_min(0),
            "is_changed": group_firsts(marked.groups).cpu() != torch.arange(len(marked)),
        }

    def _joined(self, name: str) -> Columns:
        parts = self._columns[name]
        joined = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        return {n: (t.double() if t.is_floating_point() else t).numpy() for n, t in joined.items()}

    def _concept_scores(self, concept: EditedConcept, resamples: int) -> dict[str, Draws]:
        columns = self._joined(concept.name)
        groups = _Groups(columns, concept, resamples)
        before, after = (
            groups.spread(columns[key], columns["values"], concept.width)
            for key in ("before", "after")
        )
        weights = groups.weights[:, groups.of_row]
        return {
            "sensitivity": np.where(before > 0, ratio(after, before), 1),
            "spread": after,
            "flip_rate": groups.flip_rate(columns["choice"]),
            "accuracy": _mean(columns["right"], weights * columns["is_changed"]),
            "variant_drift": _mean(
                ratio(groups.sums(columns["drift"]), groups.sizes), groups.weights
            ),
        }

    def shares(self) -> dict[str, MeanAccuracy]:
        """The metrics that are a share of rows. A bootstrap sees no doubt where all rows agree."""
        ordinary = self._joined(ORDINARY)
        hits = {
            "agreement": (ordinary["agreement"], ordinary["units"]),
            "accuracy": (ordinary["right"], ordinary["units"]),
        }
        for name in self._concepts:
            columns = self._joined(name)
            right = np.where(columns["is_changed"], columns["right"], np.nan)
            hits[f"accuracy/{name}"] = (right, columns["groups"])
        return {
            name: MeanAccuracy(own[known] > 0, [np.zeros(known.sum(), np.int64)], units[known])
            for name, (own, units) in hits.items()
            if (known := ~np.isnan(own)).any()
        }

    def sample_sizes(self) -> dict[str, int]:
        """For each flip rate, how many independent groups or words it rests on."""
        sizes = {}
        for name, concept in self._concepts.items():
            columns = self._joined(name)
            units = np.where(columns["units"] == MISSING, -1 - columns["groups"], columns["units"])
            size = min(len(np.unique(each)) for each in (columns["groups"], units))
            sizes[f"flip_rate/{name}"] = size
            if concept.role != "keep" and concept.way != "columns":
                sizes["flip_rate"] = min(size, sizes.get("flip_rate", size))
        return sizes

    @property
    def has_everything(self) -> bool:
        return self._columns.keys() == {ORDINARY, *self._concepts}

    def scores(self, resamples: int) -> dict[str, Draws]:
        """A concept's metrics combine over the concepts that are not to be kept."""
        ordinary = self._joined(ORDINARY)
        weights = _weights(ordinary["units"], resamples, 0)
        scores = {name: _mean(ordinary[name], weights) for name in ("drift", "agreement")}
        scores["accuracy"] = _mean(ordinary["right"], weights)
        scores["perplexity"] = np.exp(_mean(ordinary["loss"], weights))
        for name, concept in self._concepts.items():
            scores |= {
                f"{n}/{name}": d for n, d in self._concept_scores(concept, resamples).items()
            }
        names = metric_names(self._concepts.values(), self._labelled)
        unwanted = [name for name, concept in self._concepts.items() if concept.role != "keep"]
        for metric, combine in (
            ("sensitivity", np.mean),
            ("flip_rate", np.max),
            ("variant_drift", np.max),
        ):
            if parts := [scores[f"{metric}/{n}"] for n in unwanted if f"{metric}/{n}" in names]:
                scores[metric] = combine(parts, axis=0)
        return {name: scores[name] for name in names if not np.isnan(scores[name][0])}
