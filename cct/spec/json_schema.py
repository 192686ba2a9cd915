"""Builds the spec's JSON Schema from pydantic's, adding the shorthands that a spec may use."""

from typing import Any

from cct.core.parameters import PARAMETERS, Parameter
from cct.spec.schema import Expansion, Spec

Schema = dict[str, Any]
_NULL, _NAME = {"type": "null"}, {"type": "string"}


def _or(*alternatives: Schema) -> Schema:
    return {"anyOf": list(alternatives)}


def _lenient(schema: Any) -> Any:
    """Loosen a schema to accept a number for a string, and one string for a list of strings."""
    if isinstance(schema, list):
        return list(map(_lenient, schema))
    if not isinstance(schema, dict):
        return schema
    loose = {key: _lenient(each) for key, each in schema.items() if key not in ("title", "format")}
    if isinstance(schema.get("format"), dict):  # This is a field named `format`, not a keyword.
        loose["format"] = schema["format"]
    if loose.get("type") == "string" and "enum" not in loose:
        return loose | {"type": ["string", "number", "boolean"]}
    if loose.get("type") == "array" and schema["items"].get("type") == "string":
        return _or(loose, loose["items"])
    return loose


def _domain(parameter: Parameter) -> Schema:
    number = {"type": "number", "minimum": parameter.least}
    words = [{"enum": list(parameter.words)}] if parameter.words else []
    if parameter.kind is str:
        value = words[0] if words else {"type": ["string", "integer"]}
        return _or(value, {"type": "array", "items": value}, _NULL)
    ends = {"low": number, "high": number, "log": {"type": "boolean"}}
    span = {"type": "object", "properties": ends, "required": ["low", "high"]}
    value = _or(number, *words)
    return _or(
        value, {"type": "array", "items": value}, span | {"additionalProperties": False}, _NULL
    )


def json_schema() -> Schema:
    schema = _lenient(Spec.model_json_schema())
    keys, sections = schema["properties"], schema["$defs"]
    role = sections["ConceptSpec"]["properties"]["role"]
    for name, short in (("ConceptSpec", role), ("SourceSpec", _NAME), ("TargetNetworkSpec", _NAME)):
        sections[name] = _or(sections[name], short, _NULL)
    del sections["MixingSpec"]["required"]  # A required key may be set under `matrix` instead.
    keys["concepts"] = _or(keys["concepts"], {"const": "auto"})
    keys["discover"] = _or(keys["discover"], {"type": "boolean"})
    keys["space"]["properties"] = {name: _domain(each) for name, each in PARAMETERS.items()}
    keys |= _lenient(Expansion.model_json_schema())["properties"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "cct spec",
        **schema,
    }
