"""Edits of a layer's weights that follow in closed form from the statistics of its outputs.

Let z be the layer's whitened output, and D the second moment of the differences that the concepts
make to z. The methods are:

- `variants` is z → z (I + λD)⁻¹. It minimises the change on ordinary inputs, plus λ times what is
  left of the differences.
- `leace` removes D's leading directions whole.
- `splince` does so by an oblique projection that spares the directions of the concepts to keep.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from cct.core.parameters import Parameter, Range
from cct.methods.closed_forms import oblique_projection, removed_shares
from cct.metrics.comparison import ComparedConcept
from cct.records.recipe import Edit
from cct.sources.whole.sites import Site
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.trial.folding import Change
from cct.workflows.in_place.trial.workspace import Workspace

NEGLIGIBLE = 1e-4
"""An eigenvalue under this share of the largest is rounding noise."""
KEPT_RANK = 4
"""An edit spares this many directions for each concept to keep that has no numeric scores.

Sparing more would leave little to edit.
"""


def _directions(space: Workspace, site: Site, concepts: tuple[str, ...], rank: int) -> Tensor:
    """Return an orthonormal basis of the directions in which the concepts move a layer's output.

    A concept gives its `rank` leading directions, or one for each of its numeric score columns.
    """
    found = [torch.zeros(site.width, 0, device=space.device)]
    for name in concepts:
        values, vectors = space.spectrum(site, (name,))
        count = min(
            space.task.schema.concepts[name].width or rank,
            int((values > NEGLIGIBLE * values[0]).sum()),
        )
        found.append(vectors[:, :count])
    basis, sizes, _ = torch.linalg.svd(torch.cat(found, 1), full_matrices=False)
    return basis[:, sizes > NEGLIGIBLE]


def _kept(space: Workspace, site: Site) -> Tensor:
    return _directions(space, site, space.task.schema.names("keep"), KEPT_RANK)


class ShrinkVariants(WeightMethod):
    parameter = Parameter("strength", float, Range(1.0, 1000.0, log=True), least=1e-9)

    def change(self, space: Workspace, site: Site, edit: Edit) -> Change:
        sizes, vectors = space.spectrum(site, edit.concepts)
        removed, kept = removed_shares(sizes, edit.method.values["strength"]), _kept(space, site)
        vectors, removed = vectors[:, removed > NEGLIGIBLE], removed[removed > NEGLIGIBLE]
        blind_to_kept = vectors - kept @ (kept.T @ vectors)
        return space.whitened(site).change(blind_to_kept * removed, -vectors.T)


class Leace(WeightMethod):
    parameter = Parameter("rank", int, Range(1, 32, log=True), least=1)

    def searches_its_parameter(self, concepts: Collection[ComparedConcept]) -> bool:
        """Search the rank unless every concept has numeric scores, whose columns fix its rank."""
        return not all(each.width for each in concepts)

    def change(self, space: Workspace, site: Site, edit: Edit) -> Change:
        erased = _directions(space, site, edit.concepts, edit.method.values.get("rank", 1))
        kept = _kept(space, site) if self.needs_keep else erased[:, :0]
        read, write = oblique_projection(erased, kept)
        return space.whitened(site).change(read, -write.T)


class Splince(Leace):
    needs_keep = True
