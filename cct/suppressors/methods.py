"""Methods by the names that specs give them: built in, or `python:FILE:CLASS`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cct.context import Context
from cct.errors import InputError, not_one_of
from cct.saving.foreign import Foreign, UnsavableError
from cct.saving.storable import Storable
from cct.saving.user_code import Code, blaming, open_reference, run_code
from cct.suppressors.base import Factorisation, Suppressor
from cct.suppressors.cas import CAS
from cct.suppressors.cells import Cells
from cct.suppressors.cflow import CFlow
from cct.suppressors.cvae import CVAE
from cct.suppressors.hints import Hints
from cct.suppressors.iin import IIN
from cct.suppressors.linear import LEACE, SPLINCE
from cct.suppressors.transport import Transport

BUILT_IN: dict[str, type[Suppressor]] = {
    "iin": IIN,
    "cas": CAS,
    "cflow": CFlow,
    "cvae": CVAE,
    "leace": LEACE,
    "splince": SPLINCE,
    "transport": Transport,
    "cells": Cells,
}
DEFAULT_METHODS = ["transport", "leace", "splince", "cells", "iin"]
"""A search opens with the first, so that one is quick and seldom far from the best."""


class ForeignFactorisation(Factorisation, kind="foreign_factorisation"):
    """A user's own factorisation, in a form that can be saved."""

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
    """All that a worker needs to fit a suppressor."""

    name: str
    """A built-in name, or the name of the class in `code`."""
    code: Code | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, where: str) -> "Method":
        if name in BUILT_IN:
            return cls(name)
        if not name.startswith("python:"):
            raise not_one_of(where, "method", name, [*BUILT_IN, "python:FILE:CLASS"])
        file, member = open_reference(name, where)
        method = cls(member, file.code())
        with blaming(f"{where}: away from its own folder, {file.path}"):
            kind = method.kind
        if not (isinstance(kind, type) and issubclass(kind, Suppressor)):
            raise InputError(
                f"{where}: {member} in {file.path} is no method. Derive it from cct.Suppressor."
            )
        return method

    @property
    def kind(self) -> type[Suppressor]:
        return BUILT_IN[self.name] if self.code is None else run_code(self.code).member(self.name)

    def build(self, zb: int | str | None, tolerance: float | None = None) -> Suppressor:
        searched = {"zb": zb, "tolerance": tolerance}
        return self.kind(**self.options, **{k: v for k, v in searched.items() if v is not None})

    def fit(
        self,
        zb: int | str | None,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor],
        reference: Mapping[str, int],
        context: Context,
        hints: Hints | None = None,
        tolerance: float | None = None,
    ) -> Storable:
        if_wanted = (
            {"hints": hints} if "hints" in inspect.signature(self.kind.fit).parameters else {}
        )
        with context.seeded():
            fitted = self.build(zb, tolerance).fit(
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
            foreign = Foreign.capture(fitted, self.code or {})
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
