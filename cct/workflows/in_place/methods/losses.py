"""The training loss, which penalises sensitivity to concepts and change on ordinary inputs."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from cct.metrics.batch import Batch, Marked
from cct.metrics.comparison import ComparedConcept, concept_marked
from cct.nn.groups import group_firsts, group_means
from cct.storage.store import Key
from cct.workflows.in_place.trial.workspace import Workspace

DIVERGENCE_WEIGHT = 5.0
"""The KL term's weight. KL is several times smaller than the change in log-odds behind it."""
SMOOTHING = 0.1
"""Below this many log-odds the loss is quadratic, so that its gradient vanishes at the optimum."""


def _within(values: Tensor, marked: Marked) -> Tensor:
    return values - group_means(values, marked.groups)


class Loss:
    """Adds the model's sensitivity to each suppressed concept to its change on ordinary inputs.

    Each concept's term is scaled so that it equals the weight `pull` for the unedited model.
    """

    def __init__(
        self, space: Workspace, keys: Sequence[Key], suppress: Sequence[str], pull: float
    ) -> None:
        self._task, self._suppress, self._pull = space.task, suppress, pull
        self._output = space.output
        self._slopes = self._regressed(space, keys)
        sizes = defaultdict(list)
        for batch in map(space.batch, keys):
            for name in batch.marked.keys() & set(suppress):
                sizes[name].append(self._reaction(name, batch.reference.float(), batch)[0])
        self._sizes = {n: torch.stack(each).mean().clamp_min(1e-8) for n, each in sizes.items()}

    def _squares(self, outputs: Tensor) -> Tensor:
        return (self._output.coordinates(outputs) / self._output.unit).square().sum(1)

    def _size(self, outputs: Tensor) -> Tensor:
        """Return the rows' mean smoothed norm. Squared norms would let a few rows dominate."""
        return ((self._squares(outputs) + SMOOTHING**2).sqrt() - SMOOTHING).mean()

    def _regressed(self, space: Workspace, keys: Sequence[Key]) -> dict[str, Tensor]:
        """Regress the original model's logits on the suppressed concepts' numeric scores."""
        squares, products = dict[str, Tensor](), dict[str, Tensor]()
        for batch in map(space.batch, keys):
            for name, marked in batch.marked.items():
                if name in self._suppress and self._task.schema.concepts[name].width:
                    values = _within(marked.values, marked)
                    squares[name] = values.T @ values + squares.get(name, 0)
                    logits = batch.reference[marked.outputs].float()
                    products[name] = values.T @ logits + products.get(name, 0)
        return {name: squares[name].pinverse() @ products[name] for name in squares}

    def _wanted(self, concept: ComparedConcept, original: Tensor, marked: Marked) -> Tensor:
        """Return the training targets: the original logits with the concept's effect removed."""
        if concept.definition.keeps_original:
            return original[group_firsts(marked.groups)]
        level = group_means(original, marked.groups)
        if not concept.width:
            return level
        values, slopes = _within(marked.values, marked), self._slopes[concept.name]
        if not concept.definition.has_variants:
            return original - values[:, : concept.width] @ slopes[: concept.width]
        return level + values[:, concept.kept] @ slopes[concept.kept, :]

    def _reaction(self, name: str, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the variants' distance from their target logits, and the shift of their mean."""
        concept, marked = self._task.schema.concepts[name], batch.marked[name]
        original, logits = batch.reference[marked.outputs].float(), logits[marked.outputs]
        error = logits - self._wanted(concept, original, marked)
        compared = error.gather(1, concept.compared(self._output, original, marked.groups))
        if (
            concept.definition.keeps_original
        ):  # Also match all logits, since those of unlikely classes reveal the features too.
            return self._size(compared) + self._size(error), error.new_zeros(())
        level = group_means(compared, marked.groups)
        return self._size(compared - level), self._squares(level).mean()

    def _drift(self, logits: Tensor, original: Tensor) -> Tensor:
        """Penalise change from the original model, both by KL divergence and by logit distance.

        KL divergence alone hardly notices when a confident model's logits shrink.
        """
        likeliest = self._output.compared(
            original, torch.arange(len(original), device=original.device)
        )
        moved = self._size((logits - original).gather(1, likeliest))
        return moved + DIVERGENCE_WEIGHT * self._output.divergence(original, logits).mean()

    def _outside_contrast(self, mark: str, logits: Tensor) -> Tensor | None:
        """Flag the outputs that are not in a suppressed concept's `contrast`.

        Returns None if it has no `contrast`, or if fewer than two outputs are left to compare.
        """
        name = concept_marked(mark)
        contrast = self._task.schema.concepts[name].contrast if name in self._suppress else ()
        others = torch.ones_like(logits[0], dtype=torch.bool)
        others[list(contrast)] = False
        return others if contrast and others.sum() > 1 else None

    def __call__(self, logits: Tensor, batch: Batch) -> Tensor:
        total = logits.sum() * 0
        for name, marked in batch.marked.items():
            own, original = logits[marked.outputs], batch.reference[marked.outputs].float()
            concept, others = (
                self._task.schema.concepts.get(name),
                self._outside_contrast(name, own),
            )
            if others is not None:
                # Unlisted words carry the stereotype too, so their logits of, say, he and she
                # must be free to change.
                own, original = own[:, others], original[:, others]
            if name in self._suppress:
                reaction, level = self._reaction(name, logits, batch)
                total = total + self._pull * reaction / self._sizes[name]
                total = total + self._output.level_weight * level
                if others is not None:
                    total = (
                        total + DIVERGENCE_WEIGHT * self._output.divergence(original, own).mean()
                    )
            elif concept is None or (concept.role == "keep" and not self._shares(batch)):
                held = ~batch.may_change(name)
                total = total + (self._drift(own[held], original[held]) if held.any() else 0)
        return total

    def _shares(self, batch: Batch) -> bool:
        """Whether the batch has rows of a suppressed concept, whose loss covers them already."""
        return not batch.marked.keys().isdisjoint(self._suppress)
