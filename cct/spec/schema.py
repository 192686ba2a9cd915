"""Every key that a spec may hold. None stands for a default that depends on the data."""

from difflib import get_close_matches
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
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from cct.core import limits
from cct.core.errors import did_you_mean
from cct.core.parameters import IN_PLACE, PARAMETERS, Parameter
from cct.spec.definitions import DEFINITIONS

SPEC_FORMAT = 1
RULES = 2
"""The version of the rules by which data and models are read. CHANGELOG.md says what changed."""
SplitName = Literal["train", "representative", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "representative", "validation", "test")
PartName = Literal["train", "representative", "validation", "test", "source"]
"""The name of a split, or `source` for the rows that the source model is trained on."""
EVERY_COLUMN = "*"
"""The concept name that makes every otherwise unused column a concept, as `concepts: auto` does."""
HUB_PREFIX = "hf:"
"""A data path with this prefix names a data set for Hugging Face's `datasets` library."""
MEMORY_PREFIX = "memory:"
"""A data path with this prefix stands for a table that was passed to `cct.sweep` as an object."""
UNTRAINED_SOURCES = ("six_layer", "actnorm_autoencoder")


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Swap = Annotated[list[Text], Field(min_length=2)]
Edges = Annotated[list[float], Field(min_length=1, max_length=limits.CONCEPT_VALUES - 1)]
Bins = Annotated[int, Field(ge=2, le=limits.CONCEPT_VALUES)] | Edges
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=8, le=limits.IMAGE_SIDE)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class PaintingSpec(Section):
    rotated: Share = 0
    train_rotated: Share | None = None
    colour: Literal["none", "uniform", "palette"] = "none"
    sigma: Annotated[float, Field(ge=0)] = 0
    binary: bool = False
    source_set: Literal["emnist", "same"] = "emnist"
    representative_set: Literal["same", "mixed"] = "same"

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if self.sigma and self.colour != "palette":
            raise ValueError("`sigma` spreads the palette's colours. Set `colour: palette`.")
        return self


class MixingSpec(Section):
    concept: Text
    eta: Share


class DataSpec(Section):
    kind: str = "table"
    path: Path | None = None
    train: Path | None = None
    representative: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    split: Annotated[Literal[False] | Text | None, Field(union_mode="left_to_right")] = None
    """The column that names each row's split. None detects such a column, and False uses none."""
    split_values: dict[Text, Literal[PartName, "unused"]] = {}
    shares: dict[SplitName, PositiveFloat] = {}
    mixing: MixingSpec | None = None
    rows: dict[PartName, PositiveInt] = {}
    representative_targets: bool = True
    target: Text | None = None
    task: Literal["classification", "regression", "none"] | None = None
    positive: Text | None = None
    input: Text | Annotated[list[Text], Field(min_length=1, max_length=2)] | None = None
    drop: Texts = []
    group: Text | None = None
    weight: Text | None = None
    scores: Text | Annotated[dict[Text, Text], Field(min_length=1)] | None = None
    """The column of a finished model's outputs, or a column of logits for each class."""
    root: Path | None = None
    labels: Path | None = None
    folders: Texts | None = None
    class_names: bool = True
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
    painting: PaintingSpec = PaintingSpec()
    download: bool = False
    seed: Seed = 0
    rules: Annotated[int, Field(ge=1, le=RULES)] = RULES
    """The version of the data-reading rules. A resumed sweep keeps it, to see the same rows."""

    def files(self) -> dict[int, Path]:
        """Return the data files by their split's index. `path` counts as the training file."""
        paths = (self.path or self.train, self.representative, self.validation, self.test)
        return {part: path for part, path in enumerate(paths) if path is not None}

    def score_columns(self) -> list[str]:
        given = self.scores
        return list(given.values()) if isinstance(given, dict) else _as_list(given) or []

    def input_names(self) -> list[str]:
        return _as_list(self.input) or []

    @model_validator(mode="after")
    def _files_fit_together(self) -> Self:
        if self.path is not None and self.train is not None:
            raise ValueError("`path` and `train` are both given. Keep one of them.")
        if self.task == "none" and self.target is not None:
            raise ValueError("`task: none` has no `target`. Remove one of them.")
        if self.task in ("regression", "none") and (self.positive is not None or self.mixing):
            raise ValueError("`positive` and `mixing` are for a target of classes. Remove them.")
        return self


class ConceptSpec(Section):
    # A key that is not a field is allowed only if it is in `DEFINITIONS`.
    model_config = ConfigDict(extra="allow", json_schema_extra={"additionalProperties": False})

    role: Literal["suppress", "search", "keep"] = "search"
    columns: Annotated[Texts, Field(min_length=1)] | None = None
    bins: Bins | dict[Text, Bins] | None = None
    continuous: bool = False
    one_of: bool = False
    reference: Text | None = None
    input: bool | None = None
    max_leakage: Share = 0.2
    words: Annotated[list[Text | Swap], Field(min_length=1)] | Path | None = None
    templates: Annotated[list[Text], Field(min_length=1)] | Path | None = None
    value: Text | None = None
    contrast: Annotated[list[Text], Field(min_length=2)] | None = None
    transform: Text | None = None
    font: Path | None = None
    catalogue: Text | None = None
    pairs: Text | None = None

    @property
    def defined_by(self) -> str:
        return next((key for key in DEFINITIONS if getattr(self, key, None)), "columns")

    @property
    def has_variants(self) -> bool:
        """Whether the concept is defined by variants of an input, rather than by a label column."""
        return self.defined_by != "columns"

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        given = {"role": value} if isinstance(value, str) else value or {}
        if isinstance(given, dict):
            problems = [
                InitErrorDetails(type="extra_forbidden", loc=(str(key),), input=entry)
                for key, entry in given.items()
                if key not in cls.model_fields and key not in DEFINITIONS
            ]
            if problems:
                raise ValidationError.from_exception_data("concept", problems)
        return given

    @model_validator(mode="after")
    def _settings_fit_together(self) -> Self:
        if self.role == "suppress" and self.input:
            raise ValueError("a `suppress` column is never an input. Remove `input: true`.")
        if self.one_of and (len(self.columns or ()) < 2 or self.bins or self.continuous):
            raise ValueError("`one_of` takes two or more `columns`, and no bins.")
        keys = [key for key in DEFINITIONS if getattr(self, key, None)]
        if len(keys) > 1:
            raise ValueError(f"`{keys[0]}` and `{keys[1]}` both define it. Keep one of them.")
        if self.words is None and (self.templates or self.value):
            raise ValueError("`templates` and `value` go with `words`. Add those.")
        if self.value is not None and not isinstance(self.words, Path):
            raise ValueError("`value` names a column, so `words` must be a table's file.")
        if self.font is not None and self.transform != "watermark":
            raise ValueError("`font` is for `transform: watermark`. Remove it.")
        return self


class DiscoverSpec(Section):
    count: Annotated[int, Field(ge=1, le=limits.DISCOVERED)] = 4
    names: dict[Text, Text] = {}
    veto: Texts = []
    phrases: Texts = []
    """Captions that may describe a shortcut in images, beside the built-in ones."""
    namer: Literal[False] | Annotated[str, Field(pattern="^hf:.")] = (
        "hf:google/siglip-base-patch16-224"
    )

    @model_validator(mode="after")
    def _candidates_exist(self) -> Self:
        for name in (*self.names, *self.veto):
            if name not in self._numbered():
                raise ValueError(did_you_mean("candidate", name, self._numbered()))
        if not self.places():
            raise ValueError("every candidate is vetoed. Raise `count`, or remove `discover`.")
        if len(self.places()) < self.count - len(set(self.veto)):
            raise ValueError("two candidates have one name. Rename one.")
        return self

    def _numbered(self) -> list[str]:
        return [f"found_{number}" for number in range(1, self.count + 1)]

    def places(self) -> dict[str, int]:
        """Map the name of each discovered concept that the user has not vetoed to its index."""
        numbered = enumerate(self._numbered())
        return {self.names.get(n, n): place for place, n in numbered if n not in self.veto}


class TrainingSpec(Section):
    labels: Annotated[Texts, Field(min_length=1)] | None = None
    layer: Text | None = None
    epochs: PositiveInt = 10
    batch_size: Annotated[int, Field(ge=2)] = 128
    learning_rate: PositiveFloat = 1e-3


class SourceSpec(Section):
    name: str | None = None
    weights: Path | None = None
    pooling: Literal["mean", "grid", "cls", "flatten"] | None = None
    image_size: Side | None = None
    enlarge: bool = False
    channels: Annotated[int, Field(ge=1, le=512)] | None = None
    width: Annotated[int, Field(ge=2, le=limits.FEATURE_WIDTH)] | None = None
    training: TrainingSpec | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    prompt: str | None = None
    """A prefix for every input text, such as "query: ", which some embedding models expect.

    None means the default prefix in the model's sentence-transformers configuration, if any.
    """
    batch_size: PositiveInt | None = None
    bfloat16: bool = False
    chat: bool = True
    """Whether a language model that is edited in place is prompted through its chat template."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _untrained_networks_are_trained(self) -> Self:
        if self.name in UNTRAINED_SOURCES:
            self.training = self.training or TrainingSpec()
        elif self.channels or self.width:
            raise ValueError(
                f"`channels` and `width` are for {' and '.join(UNTRAINED_SOURCES)}. Remove them."
            )
        if self.name == "actnorm_autoencoder" and self.training and self.training.labels:
            raise ValueError("an autoencoder learns without labels. Remove `training.labels`.")
        return self


class TargetNetworkSpec(Section):
    name: Literal["small", "three_layer", "resnet18", "cnn", "mlp"] = "small"
    width: Annotated[int, Field(ge=1, le=4096)] | None = None
    channels: Annotated[int, Field(ge=1, le=512)] | None = None
    image_size: Side | None = None
    trained_first: bool = False

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class GateSpec(Section):
    learning_rate: PositiveFloat = 0.1
    temperature: PositiveFloat = 1.0


class Bound(Section):
    min: float | None = None
    max: float | None = None
    confidence: Annotated[float, Field(gt=0.5, lt=1)] | None = None
    """If set, a model wins only if the test rows show that it meets the bound this surely."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("it bounds nothing. Give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"the range is empty: min {self.min} is above max {self.max}.")
        return self

    def excess(self, value: float) -> float:
        """Return by how much `value` breaks the bound, which is zero or less if it holds."""
        below = [] if self.min is None else [self.min - value]
        above = [] if self.max is None else [value - self.max]
        return round(max(below + above), 9)  # A metric of 0.2 may come out as 0.20000000000000018.


class SearchSpec(Section):
    sampler: Literal["tpe", "nsga2", "random", "grid"] = "tpe"
    trials: PositiveInt = 40
    baseline_trials: PositiveInt | None = None
    race: bool | None = None
    baselines: Annotated[list[str] | None, BeforeValidator(_as_list)] = None
    screening: bool | None = None
    finalists: PositiveInt = 3
    reruns: NonNegativeInt = 3
    seed: Seed = 0
    early_stopping: Literal["none", "asha"] = "none"
    time_budget: PositiveFloat | None = None
    trial_time_limit: PositiveFloat | None = None
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60

    @property
    def races(self) -> bool:
        """Whether tuning stops adaptively: the default, unless the trials are fixed or a grid."""
        has_budget = "trials" in self.model_fields_set or self.baseline_trials is not None
        return not (has_budget or self.sampler == "grid") if self.race is None else self.race

    @field_validator("baselines")
    @classmethod
    def _no_edit_always_runs(cls, baselines: list[str] | None) -> list[str] | None:
        return None if baselines is None else list(dict.fromkeys(["no_edit", *baselines]))

    @field_validator("reruns")
    @classmethod
    def _reruns_show_a_spread(cls, reruns: int) -> int:
        if reruns == 1:
            raise ValueError("one rerun shows no spread between seeds. Use 2 or more, or 0.")
        return reruns


class ResourceSpec(Section):
    cpu: PositiveFloat = 1
    gpu: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    workers: PositiveInt | None = None
    wait: Annotated[float, Field(ge=0)] = 0


class StoreSpec(Section):
    path: Path | None = None
    max_gb: PositiveFloat | None = None


class Expansion(Section):
    """The keys that expand one spec file into sweeps: a grid of settings, and size presets."""

    matrix: dict[Text, Any] = {}
    sizes: dict[Text, dict[str, Any] | None] = {}
    size: Text | None = None


class Spec(Section):
    format: NonNegativeInt = SPEC_FORMAT
    name: Text = "sweep"
    data: DataSpec
    concepts: Annotated[dict[Text, ConceptSpec], Field(max_length=limits.CONCEPTS)] = {}
    discover: DiscoverSpec | None = None
    source: SourceSpec = SourceSpec()
    target_network: TargetNetworkSpec = TargetNetworkSpec()
    space: dict[str, Any] = {}
    methods: dict[str, dict[str, Any]] = {}
    gates: GateSpec = GateSpec()
    objectives: Annotated[Texts, Field(min_length=1)] | None = None
    constraints: dict[str, Bound] = {}
    metrics: Annotated[list[Literal["mi", "leakage_within_class"]], BeforeValidator(_as_list)] = []
    search: SearchSpec = SearchSpec()
    resources: ResourceSpec = ResourceSpec()
    store: StoreSpec = StoreSpec()
    provenance: dict[str, Any] = {}
    """The versions and hashes that a sweep records in its `spec.yaml`. They are not settings."""

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if given.get("concepts") == "auto":
            given["concepts"] = {EVERY_COLUMN: "search"}
        if given.get("discover", False) is False:
            given.pop("discover", None)
        elif given["discover"] is None or given["discover"] is True:
            given["discover"] = {}
        return given

    @model_validator(mode="after")
    def _has_concepts(self) -> Self:
        if not self.concepts and self.discover is None:
            raise ValueError(
                "concepts is required. Name some, or write `concepts: auto` to take every other "
                "column, or `discover: true` to find some without labels."
            )
        return self

    @field_validator("space")
    @classmethod
    def _domains(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Parse the built-in parameters. Other keys may be a method's; planning checks those."""
        space = {name: entry for name, entry in given.items() if entry is not None}
        for name, entry in space.items():
            try:
                if name == "source":
                    space[name] = Parameter(name, str).parse(entry)
                elif name in PARAMETERS:
                    space[name] = PARAMETERS[name].parse(entry)
                # The cutoff is above difflib's 0.6, so that a method's key is not taken for a typo.
                elif get_close_matches(name, PARAMETERS, cutoff=0.75):
                    raise ValueError(did_you_mean("key", name, PARAMETERS))
            except ValueError as error:
                problem = InitErrorDetails(
                    type="value_error", loc=(name,), input=entry, ctx={"error": error}
                )
                raise ValidationError.from_exception_data("space", [problem]) from None
        return space

    @field_serializer("discover")
    def _off_is_false(self, discover: DiscoverSpec | None) -> dict[str, Any] | bool:
        """Write disabled discovery as false, because a null `discover:` would enable it."""
        return False if discover is None else discover.model_dump()

    @field_validator("name")
    @classmethod
    def _name_is_one_folder(cls, name: str) -> str:
        if not name.strip(". ") or any(character in name for character in "/\\\0"):
            raise ValueError("it names the output folder, so it cannot be empty or hold a slash.")
        return name

    @model_validator(mode="after")
    def _one_kind_of_sweep(self) -> Self:
        if IN_PLACE in self.space.get("transfer", ()) and len(self.space["transfer"]) > 1:
            raise ValueError(
                f"space.transfer: {IN_PLACE} keeps the model's own head, so it cannot be searched "
                "beside new heads. Run two sweeps."
            )
        return self

    def with_default_shares(self, shares: dict[str, float]) -> Self:
        """Use these shares for the splits that have no file, unless the user gave any shares."""
        if self.data.shares:
            return self
        carved = {
            n: each for n, each in shares.items() if n == "train" or not getattr(self.data, n)
        }
        return self.model_copy(update={"data": self.data.model_copy(update={"shares": carved})})

    @property
    def judged_on(self) -> tuple[str, ...]:
        """The metrics that decide the winner."""
        return tuple(dict.fromkeys([*(self.objectives or ()), *self.bounded]))

    @property
    def bounded(self) -> tuple[str, ...]:
        """The names of the metrics limited by a constraint or by a concept's `max_leakage`."""
        must_go = [
            f"leakage/{name}"
            for name, concept in self.concepts.items()
            if concept.role == "suppress" and concept.max_leakage < 1
        ]
        return tuple(dict.fromkeys([*self.constraints, *must_go]))
