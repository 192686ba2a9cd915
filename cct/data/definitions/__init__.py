"""The ways in which a spec defines a concept. `cct.spec.definitions` lists them."""

from pkgutil import resolve_name

from cct.core.errors import InputError
from cct.data.definitions.definition import Definition
from cct.spec.definitions import DEFINITIONS
from cct.spec.schema import ConceptSpec


def definition_of(name: str, given: ConceptSpec, modality: str) -> Definition:
    """Return a concept's definition, after checking that it suits this kind of input."""
    key = given.defined_by
    kind: type[Definition] = resolve_name(DEFINITIONS[key]).chosen_for(name, given)
    if kind.modality not in (None, modality):
        raise InputError(
            f"concepts.{name}: `{given.catalogue or key}` is for {kind.modality}, and the data is "
            f"{modality}."
        )
    return kind(name, given)
