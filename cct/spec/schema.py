"""Every key that a spec may hold. None stands for a default that depends on the data."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cct import limits
from cct.spec.space import SpaceSpec

SPEC_FORMAT = 1
SplitName = Literal["train", "representative", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "representative", "validation", "test")


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Edges = Annotated[list[float], Field(min_length=1, max_length=limits.CONCEPT_VALUES - 1)]
Bins = Annotated[int, Field(ge=2, le=limits.CONCEPT_VALUES)] | Edges
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class DataSpec(Section):
    kind: Literal["table", "images", "text", "features", "digits", "celeba", "waterbirds"] = "table"
    path: Path | None = None
    train: Path | None = None
    representative: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    split: Text | None = None
    split_values: dict[Text, SplitName] = {}
    target: Text | None = None
    positive: Text | None = None
    input: Text | None = None
    drop: Texts = []
    group: Text | None = None
    root: Path | None = None
    labels: Path | None = None
    columns: Texts | None = None
    categorical: Texts = []
    missing: Texts = []
    not_missing: Texts = []
    exact_labels: bool = False
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: Text | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _files_fit_together(self) -> Self:
        given = [name for name in SPLITS if getattr(self, name) is not None]
        if self.kind == "digits":
            if self.path or given:
                raise ValueError("the digits set is built in. Remove its paths.")
        elif self.path is None and self.train is None:
            raise ValueError("no data is named. Give `path`, or `train` and any other splits.")
        if self.path is not None and self.train is not None:
            raise ValueError("`path` and `train` are both given. Keep one of them.")
        if self.split is not None and given:
            raise ValueError(f"`split` and `{given[0]}` both assign splits. Keep one of them.")
        return self


class ConceptSpec(Section):
    role: Literal["suppress", "search", "keep"] = "search"
    columns: Annotated[Texts, Field(min_length=1)] | None = None
    bins: Bins | dict[Text, Bins] | None = None
    reference: Text | None = None
    input: bool | None = None
    max_leakage: Annotated[float, Field(ge=0, le=1)] = 0.2

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"role": value} if isinstance(value, str) else value or {}

    @model_validator(mode="after")
    def _suppressed_is_no_input(self) -> Self:
        if self.role == "suppress" and self.input:
            raise ValueError("a `suppress` column is never an input. Remove `input: true`.")
        return self


class SourceSpec(Section):
    name: str | None = None
    weights: Path | None = None
    pooling: Literal["mean", "grid", "cls", "flatten"] | None = None
    image_size: Annotated[int, Field(ge=8, le=limits.IMAGE_SIDE)] | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    batch_size: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class GateSpec(Section):
    every: PositiveInt = 5
    epochs: PositiveInt = 2
    learning_rate: PositiveFloat = 0.1
    temperature: PositiveFloat = 1.0


class Bound(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("it bounds nothing. Give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"the range is empty: min {self.min} is above max {self.max}.")
        return self

    def excess(self, value: float) -> float:
        """Above zero where `value` breaks the bound."""
        below = [] if self.min is None else [self.min - value]
        above = [] if self.max is None else [value - self.max]
        return max(below + above)


class SearchSpec(Section):
    sampler: Literal["tpe", "nsga2", "random", "grid"] = "tpe"
    trials: PositiveInt = 40
    baseline_trials: PositiveInt | None = None
    finalists: PositiveInt = 3
    reruns: Annotated[int, Field(ge=2)] = 3
    seed: Seed = 0
    early_stopping: Literal["none", "asha"] = "none"
    time_budget: PositiveFloat | None = None
    trial_time_limit: PositiveFloat | None = None
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60


class ResourceSpec(Section):
    cpu: PositiveFloat = 1
    gpu: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    workers: PositiveInt | None = None
    wait: Annotated[float, Field(ge=0)] = 0


class StoreSpec(Section):
    path: Path | None = None
    max_gb: PositiveFloat | None = None


class Spec(Section):
    format: NonNegativeInt = SPEC_FORMAT
    name: Text = "sweep"
    data: DataSpec
    concepts: Annotated[dict[Text, ConceptSpec], Field(min_length=1, max_length=limits.CONCEPTS)]
    source: SourceSpec = SourceSpec()
    space: SpaceSpec = SpaceSpec()
    methods: dict[str, dict[str, Any]] = {}
    gates: GateSpec = GateSpec()
    objectives: Annotated[Texts, Field(min_length=1)] | None = None
    constraints: dict[str, Bound] = {}
    search: SearchSpec = SearchSpec()
    resources: ResourceSpec = ResourceSpec()
    store: StoreSpec = StoreSpec()
    provenance: dict[str, Any] = {}
    """Written by a sweep into its `spec.yaml`, and ignored when that file is run."""

    @field_validator("name")
    @classmethod
    def _name_is_one_folder(cls, name: str) -> str:
        if not name.strip(". ") or any(character in name for character in "/\\\0"):
            raise ValueError("it names the output folder, so it cannot be empty or hold a slash.")
        return name

    @property
    def judged_on(self) -> tuple[str, ...]:
        """The metrics that decide the winner."""
        must_go = [f"leakage/{n}" for n, c in self.concepts.items() if c.role == "suppress"]
        return tuple(dict.fromkeys([*(self.objectives or ()), *self.constraints, *must_go]))
