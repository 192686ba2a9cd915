"""Looks up and fits the method that a sweep's spec names: a built-in, or `python:FILE:CLASS`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cct.core.errors import InputError, not_one_of
from cct.core.parameters import PARAMETERS, Parameter
from cct.methods import METHODS
from cct.methods.suppressor import Factorisation, Hints, Suppressor
from cct.nn.context import Context
from cct.storage.foreign import Foreign, UnsavableError
from cct.storage.storable import Storable
from cct.storage.user_code import ENTRY_FILE, Code, errors_as_input, open_reference, run_code

USUAL_PARAMETERS = {"prototype": "gated", "zb": "sized", "tolerance": "tolerant"}
"""Maps a search hyperparameter to the boolean class attribute that says a method takes it."""


class ForeignFactorisation(Factorisation, kind="foreign_factorisation"):
    """Wraps a `Factorisation` subclass that a user wrote, so that it can be saved."""

    def __init__(self, concepts: list[str], zb: int, foreign: Foreign) -> None:
        super().__init__(concepts, zb)
        self.foreign = foreign

    def _own(self) -> Factorisation:
        assert isinstance(self.foreign.module, Factorisation)
        return self.foreign.module

    def encode(self, features: Tensor) -> Tensor:
        return self._own().encode(features)

    def decode(self, factors: Tensor) -> Tensor:
        return self._own().decode(factors)


@dataclass(frozen=True)
class Method:
    """Holds a concept-removal method's name, code and options, so that a worker can fit it."""

    name: str
    """A built-in name, or the name of the class in `code`."""
    code: Code | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, where: str) -> "Method":
        if name in METHODS:
            return cls(name)
        if not name.startswith("python:"):
            raise not_one_of(where, "method", name, [*METHODS, "python:FILE:CLASS"])
        file, member = open_reference(name, where)
        method = cls(member, file.code())
        with errors_as_input(f"{where}: away from its own folder, {file.path}"):
            kind = method.kind
        if not (isinstance(kind, type) and issubclass(kind, Suppressor)):
            raise InputError(
                f"{where}: {member} in {file.path} is no method. Derive it from cct.Suppressor."
            )
        return method

    @property
    def kind(self) -> type[Suppressor]:
        return METHODS[self.name] if self.code is None else run_code(self.code).member(self.name)

    @property
    def parameters(self) -> list[Parameter]:
        """The hyperparameters that a sweep searches for this method.

        All go to its constructor, except `prototype`, which picks the constant that replaces a
        suppressed concept's latent dimensions.
        """
        kind = self.kind
        usual = [PARAMETERS[name] for name, flag in USUAL_PARAMETERS.items() if getattr(kind, flag)]
        return [*usual, *kind.searched]

    def fit(
        self,
        values: Mapping[str, Any],
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor],
        reference: Mapping[str, int],
        context: Context,
        hints: Hints | None = None,
    ) -> Storable:
        """Fit the method. `values` holds the searched parameters that its constructor takes."""
        if_wanted = (
            {"hints": hints} if "hints" in inspect.signature(self.kind.fit).parameters else {}
        )
        with context.seeded():
            fitted = self.kind(**self.options, **values).fit(
                features, concepts, keep=keep, reference=reference, context=context, **if_wanted
            )
        wanted = Factorisation if self.kind.gated else torch.nn.Module
        if not isinstance(fitted, wanted):
            raise TypeError(
                f"{self.name}.fit returned a {type(fitted).__name__}; return a {wanted.__name__}."
            )
        if isinstance(fitted, Storable) and "kind" in vars(type(fitted)):
            return fitted
        try:
            foreign = Foreign.capture(fitted, self.code or {ENTRY_FILE: ""})
        except UnsavableError as error:
            raise TypeError(
                f"What {self.name}.fit returned cannot be saved: {error}. Keep its state in "
                "tensors, numbers and submodules, and define its class at the top of the file."
            ) from None
        if not isinstance(fitted, Factorisation):
            return foreign
        wrapped = ForeignFactorisation(list(fitted.concepts), fitted.zb, foreign)
        wrapped.prototypes = fitted.prototypes
        return wrapped
