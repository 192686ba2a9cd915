"""One point of the search space."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal

INPUT_LAYER = "input"
"""The input itself as a tensor, which is also what a target network of its own reads."""
AUTO: Literal["auto"] = "auto"
LINEAR_ERASER = "leace"
"""What suppresses a concept that the screen kept out of the search, after any other method."""
REMEDIES = ("group_balanced", "retrained_head", "group_thresholds")
"""The baselines that edit nothing, and use the concepts' labels in the head instead."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """A parameter that does not apply is None."""

    layer: str | None = None
    """None for the `target_only` baseline, which uses no source."""
    transfer: str | None = None
    method: str | None = None
    selection: str | None = None
    gate_loss: str | None = None
    gate_every: int | None = None
    """Target epochs between searches: the paper's M."""
    gate_epochs: int | None = None
    """Gate epochs in each search: the paper's E''."""
    prototype: str | None = None
    zb: int | Literal["auto"] | None = None
    tolerance: float | None = None
    hidden: int
    learning_rate: float
    weight_decay: float
    class_weight: str
    epochs: int
    batch_size: int
    suppress: tuple[str, ...] | None = ()
    """None until Gumbel gates have chosen."""
    unlearn: tuple[str, ...] = ()
    """For the `ln2l` baseline: what its network is trained not to learn."""
    remedy: str | None = None
    """One of `REMEDIES`, for the baseline of that name."""

    @property
    def params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PARAMETERS}

    @property
    def has_own_network(self) -> bool:
        """One that reads the input unedited."""
        return self.layer is None or self.transfer == "concat"

    def with_mask(self, suppress: tuple[str, ...]) -> "Config":
        if suppress:
            return replace(self, suppress=suppress)
        return replace(self, suppress=(), method=None, prototype=None, zb=None, tolerance=None)

    def edited_like(self, other: "Config") -> "Config":
        """With the method of `other`, and that method's settings."""
        settings = ("method", "prototype", "zb", "tolerance")
        return replace(self, **{name: getattr(other, name) for name in settings})

    def model(self) -> "Config":
        """Only what decides the model, without how its mask was arrived at."""
        return replace(self, selection=None, gate_loss=None, gate_every=None, gate_epochs=None)

    def without_source(self) -> "Config":
        """The target network alone, trained in the same way."""
        return Config(**{name: getattr(self, name) for name in HEAD_PARAMETERS})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Config":
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**values)


@dataclass(frozen=True)
class Calibration:
    """What `zb: auto` came to, and how."""

    zb: int
    steps: list[dict[str, Any]]


PARAMETERS = tuple(
    f.name for f in fields(Config) if f.name not in ("suppress", "unlearn", "remedy")
)
GATE_PARAMETERS = ("gate_loss", "gate_every", "gate_epochs")
HEAD_PARAMETERS = (
    "hidden",
    "learning_rate",
    "weight_decay",
    "class_weight",
    "epochs",
    "batch_size",
)
NUMERIC_PARAMETERS: dict[str, type] = {
    **dict.fromkeys(("zb", "gate_every", "gate_epochs", "hidden", "epochs", "batch_size"), int),
    **dict.fromkeys(("tolerance", "learning_rate", "weight_decay"), float),
}
