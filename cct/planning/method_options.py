"""The methods that a spec names, each with its options checked and filled in."""

import dataclasses
import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cct.errors import InputError, not_one_of
from cct.metric_names import ABOUT_A_CONCEPT, family
from cct.saving.user_code import blaming
from cct.spec.schema import Spec
from cct.suppressors.methods import BUILT_IN, DEFAULT_METHODS, Method


def resolve_methods(spec: Spec) -> dict[str, Method]:
    names = spec.space.method if isinstance(spec.space.method, list) else DEFAULT_METHODS
    methods = {name: Method.named(name, "space.method") for name in names}
    for name in spec.methods:
        if name not in names and name not in BUILT_IN:
            raise not_one_of("methods", "method", name, names)
    return {
        name: _with_options(method, name, spec.methods.get(name, {}))
        for name, method in methods.items()
    }


def suited_methods(spec: Spec, methods: dict[str, Method], *, has_keep: bool) -> dict[str, Method]:
    """Those that the data allows. A method that the spec names is refused, never left out."""
    if spec.space.method is not None:
        for name, method in methods.items():
            if method.kind.needs_keep and not has_keep:
                raise InputError(
                    f"space.method: {name} protects the target or a `keep` concept, and the "
                    "representative split has neither. Label it, or use another method."
                )
        return methods
    # Cells learn the task from the representative rows. Where only accuracy counts, that would
    # pass for a gain from suppressing whichever concept they were given.
    removal_counts = any(family(metric) in ABOUT_A_CONCEPT for metric in spec.judged_on)
    return {
        name: method
        for name, method in methods.items()
        if (has_keep or not method.kind.needs_keep) and (removal_counts or name != "cells")
    }


def _with_options(method: Method, name: str, given: dict[str, Any]) -> Method:
    parameters = dict(inspect.signature(method.kind).parameters)
    parameters.pop("zb", None)
    if method.kind.tolerant:
        parameters.pop("tolerance", None)
    options = {
        key: p.default
        for key, p in parameters.items()
        if isinstance(p.default, bool | int | float | str | None)
    }
    for key, value in given.items():
        if key not in parameters:
            raise not_one_of(f"methods.{name}", "option", key, parameters)
        kind = parameters[key].annotation
        try:
            options[key] = (
                TypeAdapter(kind).validate_python(value)
                if method.code is None or kind in (bool, int, float, str, int | None)
                else value
            )
        except ValidationError as error:
            raise InputError(
                f"methods.{name}.{key}: {error.errors()[0]['msg']}, but it is {value!r}."
            ) from None
    method = dataclasses.replace(method, options=options)
    try:
        with blaming("its constructor"):
            method.build(1 if method.kind.sized else None, 0.0 if method.kind.tolerant else None)
    except InputError as error:
        raise InputError(f"methods.{name}: {error}") from None
    return method
