"""Loading and validating a spec from a file, a built-in name or a mapping, with overrides."""

import copy
import os
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from cct.core import limits
from cct.core.errors import InputError, check_format, did_you_mean, listing, not_one_of
from cct.spec.matrix import Cell, Matrix, describe, expand
from cct.spec.schema import (
    EVERY_COLUMN,
    HUB_PREFIX,
    MEMORY_PREFIX,
    SPEC_FORMAT,
    SPLITS,
    Expansion,
    Spec,
)
from cct.spec.yaml_text import check_size, parse_yaml

EXAMPLE = "digits"
PYTHON_PREFIX = "python:"
_PATH_KEYS = {
    "data": ("path", *SPLITS, "root", "labels"),
    "source": ("weights",),
    "store": ("path",),
}
CONCEPT_FILES = ("words", "templates", "font")

M = TypeVar("M", bound=BaseModel)
SpecLike = str | os.PathLike[str] | Mapping[str, Any]


def built_in_specs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The built-in specs are inside the package in a wheel, and beside it in a checkout.
    folder = package / "search_spaces"
    if not folder.is_dir():
        folder = package.parent / "search_spaces"
    return {path.stem: path for path in sorted(folder.rglob("*.yaml"), key=lambda path: path.name)}


def load_matrix(spec: SpecLike | None, overrides: Mapping[str, Any] | None = None) -> Matrix:
    """Load a spec's sweeps. Paths in `overrides` are relative to the working folder."""
    if isinstance(spec, Mapping):
        where, raw, folder = "the spec", dict(spec), Path.cwd()
        check_size(raw, where)
    else:
        where, raw, folder = _read(str(spec or EXAMPLE))
    check_format(raw.get("format", SPEC_FORMAT), SPEC_FORMAT, where)
    overrides = dict(overrides or {})
    raw = _at_size(_changed(raw, _pop_sections(overrides, "size", "sizes")), where)
    raw = _changed(raw, _pop_sections(overrides, "matrix"))
    axes = validated(Expansion, {"matrix": raw.pop("matrix", None) or {}}, where).matrix
    # Overriding a key that the matrix varies narrows its list to that one value.
    axes |= {key: [overrides[key]] for key in overrides if isinstance(axes.get(key), list)}
    cells = []
    for settings, changes in expand(axes):
        values = _with_absolute_paths(_changed(raw, changes), folder)
        values = _with_absolute_paths(_changed(values, overrides), Path.cwd())
        check_format(values.get("format", SPEC_FORMAT), SPEC_FORMAT, where)
        here = f"{where}, with {describe(settings)}" if settings else where
        cells.append(Cell(settings, validated(Spec, values, here)))
    return Matrix(cells)


def load_spec(spec: SpecLike | None, overrides: Mapping[str, Any] | None = None) -> Spec:
    """Load a spec that describes a single sweep."""
    (cell,) = load_matrix(spec, overrides).cells
    return cell.spec


def validated(model: type[M], raw: dict[str, Any], where: str) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error, model)}") from None


def _pop_sections(given: dict[str, Any], *sections: str) -> dict[str, Any]:
    """Remove these sections' keys from `given`, and return them."""
    keys = [key for key in given if str(key).partition(".")[0] in sections]
    return {key: given.pop(key) for key in keys}


def _changed(raw: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    raw = copy.deepcopy(raw)
    for key, value in changes.items():
        _override(raw, key_parts(key), value)
    return raw


def key_parts(key: str) -> list[str]:
    """Split a dotted key, keeping the dots in a matrix axis's name or a Python file's path."""
    if key.startswith("matrix."):
        return key.split(".", 1)
    if key.startswith(f"methods.{PYTHON_PREFIX}"):
        file, _, rest = key.removeprefix("methods.").rpartition(":")
        member, *option = rest.split(".")
        return ["methods", f"{file}:{member}", *option]
    return key.split(".")


def _at_size(raw: dict[str, Any], where: str) -> dict[str, Any]:
    expansion = validated(Expansion, _pop_sections(raw, "size", "sizes"), where)
    if expansion.size is not None:
        if expansion.size not in expansion.sizes:
            raise not_one_of(f"{where}: size", "size", expansion.size, expansion.sizes)
        raw["name"] = f"{raw.get('name', 'sweep')}-{expansion.size}"
        raw = _changed(raw, expansion.sizes[expansion.size] or {})
    return raw


def fixed_budget(trials: int | None) -> dict[str, Any]:
    """Return the spec overrides for `--trials`: a fixed trial count, with no adaptive stopping."""
    return {} if trials is None else {"search.trials": trials, "search.race": False}


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, like search.seed=1.")
        section, _, last = key.strip().partition(".")
        is_path = last in _PATH_KEYS.get(section, ()) and text != "null"
        overrides[key.strip()] = text if is_path else parse_yaml(text, f"--set {key}")
    return overrides


def _read(name: str) -> tuple[str, dict[str, Any], Path]:
    """Read a spec. Return its name, its keys, and the base folder of its relative paths."""
    path = Path(name).expanduser()
    folder, found = path.absolute().parent, None
    if not path.is_file():
        if (found := built_in_specs().get(name)) is None:
            raise InputError(
                f"There is no spec file '{name}'. Give the path of a YAML file, or a built-in "
                f"spec: {listing(built_in_specs())}."
            )
        # Built-in specs look for their `data` folder in the working folder.
        path, folder = found, Path.cwd() / "search_spaces"
        if found.parent.name != "search_spaces":
            folder /= found.parent.name
    if path.stat().st_size > limits.SPEC_BYTES:
        raise InputError(
            f"{name} is past the limit of {limits.SPEC_BYTES:,} bytes for a spec. "
            "If it is a data file, make a spec for it with `cct init`."
        )
    raw = parse_yaml(path.read_bytes(), name)
    if not isinstance(raw, dict):
        raise InputError(
            f"{name} is not a spec, which needs `data` and `concepts`. See `cct init`."
        )
    if found is not None and (found.parent / f"{found.stem}.txt").is_file():
        raw["data"]["path"] = found.parent / raw["data"]["path"]  # Use the bundled text file.
    return name, {"name": path.stem, **raw}, folder


def _override(raw: dict[str, Any], keys: list[str], value: Any) -> None:
    section = raw
    for depth, key in enumerate(keys[:-1]):
        current = section.get(key)
        if (key, current, depth) == ("concepts", "auto", 0):
            section[key] = {EVERY_COLUMN: "search"}
        elif not isinstance(current, dict):
            short_form = {
                ("source", 0): "name",
                ("target_network", 0): "name",
                ("concepts", 1): "role",
            }.get((keys[0], depth))
            section[key] = {short_form: current} if short_form and current else {}
        section = section[key]
    section[keys[-1]] = copy.deepcopy(value)


def _with_absolute_paths(raw: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a copy of a spec with its relative paths resolved against `folder`."""

    def absolute(path: str | os.PathLike[str]) -> str:
        return os.path.normpath(folder / Path(path).expanduser())

    def reference(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        library, _, rest = name.partition(":")
        if name.startswith(PYTHON_PREFIX) and ":" in rest:
            file, _, member = rest.rpartition(":")
            return f"{library}:{absolute(file)}:{member}"
        is_folder = library in ("hf", "timm") and rest and os.path.isdir(absolute(rest))
        return f"{library}:{absolute(rest)}" if is_folder else name

    def data_path(path: str | os.PathLike[str]) -> str:
        if str(path).startswith(MEMORY_PREFIX):
            return str(path)
        if not str(path).startswith(HUB_PREFIX):
            return absolute(path)
        name, colon, subset = str(path).removeprefix(HUB_PREFIX).partition(":")
        return f"{reference(HUB_PREFIX + name)}{colon}{subset}"

    raw = copy.deepcopy(raw)
    for name, keys in _PATH_KEYS.items():
        section = raw.get(name)
        if isinstance(section, dict):
            paths = [key for key in keys if isinstance(section.get(key), str | os.PathLike)]
            section.update({key: data_path(section[key]) for key in paths})
    concepts, source, space, options = map(raw.get, ("concepts", "source", "space", "methods"))
    if isinstance(concepts, dict):
        for concept in concepts.values():
            if not isinstance(concept, dict):
                continue
            template = concept.get("templates")
            if isinstance(template, str) and "{" in template:
                concept["templates"] = [template]
            for key in CONCEPT_FILES:
                if isinstance(concept.get(key), str | os.PathLike):
                    concept[key] = absolute(concept[key])
            if "transform" in concept:
                concept["transform"] = reference(concept["transform"])
    if isinstance(source, dict):
        source["name"] = reference(source.get("name"))
    elif source is not None:
        raw["source"] = reference(source)
    if isinstance(space, dict):
        for key in space.keys() & {"method", "source"}:
            names = space[key]
            space[key] = (
                list(map(reference, names)) if isinstance(names, list) else reference(names)
            )
    if isinstance(options, dict):
        raw["methods"] = {}
        for name, given in options.items():
            # Merge entries that name the same file by a relative and by an absolute path.
            earlier = raw["methods"].get(reference(name))
            merges = isinstance(earlier, dict) and isinstance(given, dict)
            raw["methods"][reference(name)] = earlier | given if merges else given
    # A section whose lines are all commented out reads as null.
    return {
        key: value
        for key, value in raw.items()
        if value is not None or key not in Spec.model_fields or key == "discover"
    }


def _section_at(model: type[BaseModel], location: Sequence[str | int]) -> tuple[Any, list[str]]:
    """Return the type at a pydantic error's `location`, and the keys that lead to it."""
    current: Any = model
    written = []
    for key in location:
        if isinstance(current, type) and issubclass(current, BaseModel):
            field = current.model_fields.get(str(key))
            current = field.annotation if field else None
            optional = typing.get_args(current) if isinstance(current, UnionType) else ()
            current = next((o for o in optional if getattr(o, "model_fields", None)), current)
        elif typing.get_origin(current) is dict:
            current = typing.get_args(current)[1]
        else:
            break
        written.append(str(key))
    return current, written


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """Explain one validation error in one line, preferring an unknown key as the likely cause."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location, given = problem["loc"], problem["input"]
    expected, written = _section_at(model, location)
    key = ".".join(written)
    if problem["type"] == "extra_forbidden":
        section, _ = _section_at(model, location[:-1])
        keys = [*section.model_fields, *(Expansion.model_fields if section is Spec else ())]
        return f"{key}: {did_you_mean('key', location[-1], keys)}"
    if problem["type"] == "missing":
        return f"{key} is required. Add it."
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    if typing.get_origin(expected) is typing.Literal:
        return f"{key}: {did_you_mean('value', given, typing.get_args(expected))}"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key}: {given!r:.80} is not a section. Write it as `key: value` lines."
    return f"{key}: {problem['msg']}, but it is {given!r:.80}."
