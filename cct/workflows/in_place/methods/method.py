"""The interface of a method that edits weights."""

from collections.abc import Collection, Sequence
from typing import Any

from cct.core.parameters import Parameter, Range
from cct.metrics.comparison import ComparedConcept
from cct.nn.context import Context
from cct.outputs.output import Defaults
from cct.records.recipe import Edit
from cct.sources.whole.sites import Site
from cct.workflows.in_place.trial.folding import Change
from cct.workflows.in_place.trial.workspace import Workspace

SCALE = Parameter("scale", float, Range(0.2, 1.5), least=1e-9)
"""Multiplies the change of the weights, so that one fit gives edits of several strengths."""


class WeightMethod:
    """Computes an affine change of each edited layer's output, to be merged into its weights."""

    parameter: Parameter
    """The searched parameter that sets how strong the edit is. Larger values must be stronger."""
    needs_keep = False
    """Whether the method applies only if some concept has the role `keep`."""
    is_trained = False
    """Whether a fit takes minutes. The search runs few such trials, and stores their results."""
    only_site: str | None = None
    """The one site that the method can edit, or None if it edits whatever `space.layer` names."""

    @property
    def parameters(self) -> list[Parameter]:
        return [self.parameter] if self.parameter is SCALE else [self.parameter, SCALE]

    def options(self, modality: str, defaults: Defaults) -> Any:
        """Return the method's default options as a dataclass, or None if it has no options."""
        return None

    def searches_its_parameter(self, concepts: Collection[ComparedConcept]) -> bool:
        return True

    def kind_of_change(self, space: Workspace, site: Site) -> type[Change]:
        """Return the class of this layer's edit, by which a stored one is rebuilt."""
        return Change

    def changes(
        self, space: Workspace, sites: Sequence[Site], edit: Edit, context: Context
    ) -> dict[Site, Change]:
        """Fit the edit. By default, `change` is called for each layer independently."""
        return {site: self.change(space, site, edit) for site in sites}

    def change(self, space: Workspace, site: Site, edit: Edit) -> Change:
        """Compute the low-rank update of one layer's weights that suppresses the concepts.

        `site` is the layer, and `edit` names the concepts and the method's hyperparameters. Create
        the result's tensors on `space.device`, the CPU or GPU that holds the model.
        """
        raise NotImplementedError
