"""What a `cflow` fit returns."""

from collections.abc import Sequence

from torch import Tensor

from cct.flows.glow import dense_glow, glow
from cct.suppressors.base import Factorisation, check_concept_names
from cct.suppressors.calibration import Step
from cct.suppressors.forms import Form, PictureForm


class NullSamplingFlow(Factorisation, kind="cflow"):
    def __init__(
        self,
        concepts: list[str],
        zb: int,
        form: Form,
        depth: int,
        channels: int,
        calibration: list[Step],
    ) -> None:
        super().__init__(concepts, zb)
        self.form = form
        self.calibration = calibration
        """How `zb` was found, where it was not given."""
        if isinstance(form, PictureForm):
            self.flow = glow(form.shape, form.halvings, depth, channels)
        else:
            self.flow = dense_glow(form.shape[0], depth, channels)

    def encode(self, features: Tensor) -> Tensor:
        return self.form.in_chunks(lambda rows: self.flow(self.form(rows))[0], features)

    def decode(self, factors: Tensor) -> Tensor:
        return self.form.in_chunks(lambda rows: self.form.restore(self.flow.inverse(rows)), factors)

    def null_samples(self, features: Tensor, suppress: Sequence[str]) -> tuple[Tensor, Tensor]:
        """x_u, with these concepts' partitions at zero, and x_b, with all else at zero."""
        check_concept_names(suppress, self.concepts)
        factors = self.encode(features)
        gates = features.new_tensor([name in suppress for name in self.concepts])
        invariant = self.replace(factors, gates, "zero")
        return self.decode(invariant), self.decode(factors - invariant)
