"""One point of the search space."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

INPUT_LAYER = "input"
"""The input itself as a tensor, which is also what a target network of its own reads."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """A parameter that does not apply is None."""

    layer: str | None = None
    """None for the `target_only` baseline, which uses no source."""
    transfer: str | None = None
    method: str | None = None
    selection: str | None = None
    gate_loss: str | None = None
    prototype: str | None = None
    zb: int | None = None
    hidden: int
    learning_rate: float
    weight_decay: float
    class_weight: str
    epochs: int
    batch_size: int
    suppress: tuple[str, ...] | None = ()
    """None until Gumbel gates have chosen."""

    @property
    def params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARAMETERS}

    @property
    def has_own_network(self) -> bool:
        return self.layer is None or self.transfer == "concat"

    def with_mask(self, suppress: tuple[str, ...]) -> "Config":
        if suppress:
            return replace(self, suppress=suppress)
        return replace(self, suppress=(), method=None, prototype=None, zb=None)

    def model(self) -> "Config":
        """Only what decides the model, without how its mask was arrived at."""
        return replace(self, selection=None, gate_loss=None)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Config":
        suppress = stored["suppress"]
        return cls(**{**stored, "suppress": None if suppress is None else tuple(suppress)})


PARAMETERS = tuple(field.name for field in fields(Config) if field.name != "suppress")
HEAD_PARAMETERS = (
    "hidden",
    "learning_rate",
    "weight_decay",
    "class_weight",
    "epochs",
    "batch_size",
)
NUMERIC_PARAMETERS: dict[str, type] = {
    **dict.fromkeys(("zb", "hidden", "epochs", "batch_size"), int),
    **dict.fromkeys(("learning_rate", "weight_decay"), float),
}
