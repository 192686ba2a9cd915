"""The method that takes a concept out of the predictions, and leaves the features as they are."""

from dataclasses import dataclass
from typing import ClassVar

from cct.methods.suppressor import BuiltInSuppressor, FitInputs, NoEdit
from cct.methods.traits import Traits


@dataclass(frozen=True, kw_only=True)
class Adjust(BuiltInSuppressor[NoEdit]):
    """Leaves the features unedited. The sweep fits shifts of the logits after training the head."""

    seeded: ClassVar[bool] = False
    traits: ClassVar[Traits] = Traits(
        edits_predictions=True, needs_target=True, takes_edit_rows=False
    )

    def _fit(self, given: FitInputs) -> NoEdit:
        return NoEdit()
