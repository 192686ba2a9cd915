"""The base classes of the methods that remove concepts from features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError
from torch import Tensor, nn

from cct.core.errors import InputError, not_one_of
from cct.core.labels import MISSING
from cct.core.parameters import PROTOTYPES, Parameter
from cct.methods.prototypes import PROTOTYPE_ROWS, make_prototypes
from cct.nn.context import Context
from cct.storage.storable import Storable


@dataclass(frozen=True, kw_only=True)
class Hints:
    image_shape: tuple[int, ...] | None = None
    """The (channels, height, width) of the images, if each row is one, flattened and in [0, 1]."""
    categories: tuple[tuple[int, int], ...] = ()
    """The start and stop column of each one-hot block in a table. A block may be all zeros."""
    measurements: Mapping[str, Tensor] = field(default_factory=dict)
    """Each continuous concept's values, of shape (rows, columns). NaN marks a missing label."""


Fitted = TypeVar("Fitted", bound=Storable)


class Suppressor:
    """The base class of methods that remove concepts from features.

    A subclass implements `fit`, which returns the edit: a module that maps features of shape
    (rows, width) to edited features, and needs no labels. In a sweep, the constructor receives
    the options under the method's name in the spec's `methods`, and the searched values that
    the class attributes ask for.

    Attributes:
        gated: `fit` returns a `Factorisation`, so one fit serves every subset of the concepts.
        sized: The constructor takes `zb`, the number of dimensions for each concept.
        tolerant: The constructor takes `tolerance`, the share of a concept that may remain.
        seeded: `fit` draws random numbers. If false, reruns with other seeds share one fit.
        needs_keep: `fit` needs labels to preserve: a `keep` concept or the target.
        searched: Further arguments of the constructor for a sweep to search, each a `Parameter`.

    This method projects out the unit vector d between two groups' means, x -> x - (x·d) d:

    >>> class DropMeanGap(Suppressor):
    ...     seeded = False
    ...     def fit(self, features, concepts, **_):
    ...         (codes,) = concepts.values()
    ...         gap = features[codes == 1].mean(0) - features[codes == 0].mean(0)
    ...         edit = nn.Linear(len(gap), len(gap), bias=False).requires_grad_(False)
    ...         edit.weight.copy_(torch.eye(len(gap)) - gap.outer(gap) / gap.dot(gap))
    ...         return edit
    >>> features = torch.tensor([[0.0, 5.0], [2.0, 5.0]])
    >>> DropMeanGap().fit(features, {"sex": torch.tensor([0, 1])})(features).tolist()
    [[0.0, 5.0], [0.0, 5.0]]
    """

    gated: ClassVar[bool] = False
    sized: ClassVar[bool] = False
    calibrates: ClassVar[bool] = False
    """True if the method can choose how many latent dimensions a concept gets (`zb: auto`)."""
    tolerant: ClassVar[bool] = False
    seeded: ClassVar[bool] = True
    needs_keep: ClassVar[bool] = False
    searched: ClassVar[tuple[Parameter, ...]] = ()
    learns_the_task: ClassVar[bool] = False
    """True if the edit learns from the target, and so can raise accuracy whatever it removes."""

    def fit(
        self,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor] | None = None,
        reference: Mapping[str, int] | None = None,
        context: Context | None = None,
    ) -> nn.Module:
        """Return a module that removes `concepts` from features, without needing labels.

        Args:
            features: The training features, of shape (rows, width).
            concepts: The integer labels of each concept to remove, of shape (rows,).
                A missing label is -1.
            keep: The labels that the edit should preserve, in the same form.
            reference: The label that each concept is set to, for methods that set one.
                The default is the most frequent.
            context: The device, the seed and the progress callback.
        """
        raise NotImplementedError


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def checked_option(name: str, value: Any, annotation: Any) -> Any:
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        wanted = " or ".join(
            each["msg"].removeprefix("Input should be ") for each in error.errors()
        )
        raise InputError(f"{name} is {value!r}, and should be {wanted}.") from None


class FitInputs(NamedTuple):
    """Holds the validated arguments of `fit`, with the features on the training device."""

    features: Tensor
    concepts: Mapping[str, Tensor]
    keep: Mapping[str, Tensor]
    reference: Mapping[str, int]
    context: Context
    hints: Hints


@dataclass(frozen=True, kw_only=True)
class BuiltInSuppressor(Suppressor, Generic[Fitted]):
    """A method whose options are dataclass fields, validated against their annotations."""

    fit_seconds: ClassVar[float] = 0.5
    """The rough time of one fit on narrow features and one core, for estimating a sweep's time."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = checked_option(option.name, getattr(self, option.name), option.type)
            object.__setattr__(self, option.name, value)

    def fit(
        self,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor] | None = None,
        reference: Mapping[str, int] | None = None,
        context: Context | None = None,
        hints: Hints | None = None,
    ) -> Fitted:
        context, keep = context or Context(device=features.device), keep or {}
        if self.needs_keep and not keep:
            name = type(self).__name__.lower()
            raise InputError(f"{name} needs something to protect. Give `keep`, as {{name: codes}}.")
        _check_fit_inputs(features, {**concepts, **keep} if concepts else {})
        features = features.detach().float().to(context.device)
        given = FitInputs(features, concepts, keep, reference or {}, context, hints or Hints())
        with context.seeded():
            return self._fit(given).freeze()

    def _fit(self, given: FitInputs) -> Fitted:
        raise NotImplementedError


class Factorisation(Storable):
    """An invertible map from features to factors, in which each concept has its own dimensions.

    A subclass defines `encode`, from features of shape (rows, width) to factors, and its inverse
    `decode`. Concept k holds the factors k * zb to (k + 1) * zb, and the rest are the residual.
    Suppressing it sets those factors to a constant, the prototype p:

        edit(x) = decode(z),  where z = encode(x) except that z[k * zb : (k + 1) * zb] = p

    Calling the module suppresses every concept, and `select` suppresses a subset. Prototypes
    are zero until `fit_prototypes` is called.

    Args:
        concepts: The concepts' names, in the order of their factors.
        zb: The number of dimensions for each concept.

    >>> class Unchanged(Factorisation):
    ...     encode = decode = staticmethod(lambda rows: rows)
    >>> features = torch.tensor([[1.0, 7.0], [3.0, 8.0], [9.0, 9.0]])
    >>> factors = Unchanged(["colour"], zb=1)
    >>> factors.fit_prototypes(features, {"colour": torch.tensor([0, 0, 1])}, {"colour": 0})
    >>> factors.select(["colour"], "mean")(features).tolist()
    [[2.0, 7.0], [2.0, 8.0], [2.0, 9.0]]
    """

    prototypes: Tensor

    def __init__(self, concepts: Sequence[str], zb: int) -> None:
        super().__init__()
        self.concepts = tuple(concepts)
        self.zb = zb
        self.register_buffer("prototypes", torch.zeros(len(PROTOTYPES), len(concepts) * zb))

    def encode(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, factors: Tensor) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def fit_prototypes(
        self, features: Tensor, codes: Mapping[str, Tensor], reference: Mapping[str, int]
    ) -> None:
        """Estimate each concept's prototypes from the rows that have its reference label.

        Args:
            features: The features, of shape (rows, width).
            codes: Each concept's integer labels, of shape (rows,). A missing label is -1.
            reference: The reference label of each concept. The default is the most frequent.
        """
        for position, name in enumerate(self.concepts):
            partition = slice(position * self.zb, (position + 1) * self.zb)
            value = reference_code(name, codes[name], reference)
            rows = (codes[name] == value).nonzero().squeeze(1)
            chosen = rows[torch.randperm(len(rows))[:PROTOTYPE_ROWS]]
            factors = self.encode(features[chosen])
            self.prototypes[:, partition] = make_prototypes(factors[:, partition])

    def replace(self, factors: Tensor, gates: Tensor, prototype: str) -> Tensor:
        """Blend each concept's factors with its prototype: a gate of 0 keeps, and 1 replaces."""
        weight = gates.repeat_interleave(self.zb, dim=-1)
        held, rest = factors.tensor_split([weight.shape[-1]], dim=1)
        values = self.prototypes[PROTOTYPES.index(prototype)]
        return torch.cat([held * (1 - weight) + values * weight, rest], dim=1)

    def edit(self, features: Tensor, suppress: Sequence[str], prototype: str) -> Tensor:
        if not suppress:
            return features
        gates = features.new_tensor([name in suppress for name in self.concepts])
        return self.decode(self.replace(self.encode(features), gates, prototype))

    def forward(self, features: Tensor) -> Tensor:
        return self.edit(features, self.concepts, "mean")

    def select(self, suppress: Sequence[str], prototype: str = "mean") -> "PrototypeEdit":
        """Return a module that suppresses only some of the concepts, without fitting again.

        Args:
            suppress: The names of the concepts to suppress.
            prototype: `mean`, `median` or `mode` of the reference rows' factors, or `zero`.
        """
        check_concept_names(suppress, self.concepts)
        if prototype not in PROTOTYPES:
            raise not_one_of("prototype", "prototype", prototype, PROTOTYPES)
        return PrototypeEdit(self, list(suppress), prototype).freeze()


class PrototypeEdit(Storable, kind="prototype_edit"):
    def __init__(self, factorisation: Factorisation, suppress: list[str], prototype: str) -> None:
        super().__init__()
        self.factorisation = factorisation
        self.suppress = suppress
        self.prototype = prototype

    def forward(self, features: Tensor) -> Tensor:
        return self.factorisation.edit(features, self.suppress, self.prototype)


class ChainedEdit(Storable, kind="chained_edit"):
    def __init__(self, first: Storable, second: Storable) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features))


class NoEdit(Storable, kind="no_edit"):
    def __init__(self) -> None:
        super().__init__()

    def forward(self, features: Tensor) -> Tensor:
        return features


def _check_fit_inputs(features: Tensor, codes: Mapping[str, Tensor]) -> None:
    if features.ndim != 2:
        raise InputError(f"features has the shape {tuple(features.shape)}; give (rows, width).")
    if not features.isfinite().all():
        raise InputError("features holds NaN or infinity. Fill or drop those rows.")
    if not codes:
        raise InputError("concepts is empty. Give at least one, as {name: codes}.")
    for name, column in codes.items():
        if column.shape != features.shape[:1] or column.is_floating_point():
            raise InputError(f"'{name}' needs one integer code for each of {len(features)} rows.")
        if len(column[column != MISSING].unique()) < 2:
            raise InputError(f"'{name}' has fewer than two values. Give rows with another value.")


def reference_code(name: str, codes: Tensor, reference: Mapping[str, int]) -> int:
    """Return the label that a concept is set to: the given one, or else the most frequent."""
    value = reference.get(name, int(codes[codes != MISSING].mode().values))
    if not (codes[codes != MISSING] == value).any():
        raise InputError(f"No row has the reference code {value} of '{name}'. Pick another.")
    return value


def check_partitions_fit(partitions: int, zb: int | str, taken: int, width: int) -> None:
    if taken >= width:
        raise InputError(
            f"{partitions} partitions of zb={zb} leave nothing of the {width} dimensions. Lower zb."
        )


def check_concept_names(suppress: Sequence[str], concepts: Sequence[str]) -> None:
    for name in suppress:
        if name not in concepts:
            raise not_one_of("suppress", "concept", name, concepts)
