"""`cct init`: looking at a file, and writing a commented spec that runs."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from cct.data.assembling import load_dataset
from cct.data.cells import Dialect, fold
from cct.data.checks import check_groups, is_identifier, overlap_warnings, suspect_columns
from cct.data.image_sets import is_celeba
from cct.data.layout import Layout, require_column
from cct.data.reading import FILE_COLUMN, guess_input, read_rows
from cct.data.splitting import split_word
from cct.errors import InputError, listing
from cct.planning.opening import DEFAULT_SOURCES
from cct.spec.loading import load_spec
from cct.spec.yaml_text import to_yaml

MOST_VALUES_UNBINNED = 12
BINS = 4
GUESSED_CONCEPTS = 3
MOST_VALUES_GUESSED = 6
SENSITIVE_WORDS = {
    "sex",
    "gender",
    "race",
    "ethnicity",
    "age",
    "marital",
    "religion",
    "nationality",
    "disability",
}


def _kind_of_folder(path: Path) -> str:
    if is_celeba(path):
        return "celeba"
    metadata = path / "metadata.csv"
    return (
        "waterbirds"
        if metadata.is_file() and b"img_filename" in metadata.read_bytes()[:512]
        else "images"
    )


def _distinct(column: pd.Series) -> list[str]:
    try:
        return list(Dialect().categories(column)[1])
    except InputError:  # A column of vectors.
        return []


def _guess_concepts(frame: pd.DataFrame, taken: list[str]) -> list[str]:
    free = [str(name) for name in frame if name not in taken]
    sensitive = [
        name
        for name in free
        if SENSITIVE_WORDS & set(fold(name).replace("_", " ").replace("-", " ").split())
    ]
    few_values = [name for name in free if 2 <= len(_distinct(frame[name])) <= MOST_VALUES_GUESSED]
    return ([name for name in sensitive if len(_distinct(frame[name])) > 1] or few_values)[
        :GUESSED_CONCEPTS
    ]


def _data_section(
    path: Path, target: str, concepts: list[str], given: dict[str, Any]
) -> tuple[dict[str, Any], pd.DataFrame]:
    kind = given.get("kind") or (_kind_of_folder(path) if path.is_dir() else "table")
    layout = Layout(
        kind=kind,
        target=target,
        input=FILE_COLUMN,
        columns=given.get("columns"),
        separator=given.get("separator"),
        encoding=given.get("encoding"),
        sheet=given.get("sheet"),
    )
    labels = given.get("labels")
    frame, _ = read_rows(path, layout, [target, *concepts], labels and Path(labels))
    data = {"kind": kind, "path": os.path.abspath(path)}
    try:
        data["target"] = require_column(frame, target, f"--target, in {path}")
    except InputError as error:
        raise InputError(
            f"{error} If the file has no header, add --set 'data.columns=[first, second]'."
        ) from None
    if not path.is_dir() and "kind" not in given:
        for other in ("features", "images", "text"):
            if found := guess_input(frame, other, [target, *concepts]):
                data |= {"kind": other, "input": found}
                break
    for name, column in frame.items():
        words = _distinct(column.head(5000))
        if (
            not path.is_dir()
            and name != data["target"]
            and len(words) > 1
            and all(map(split_word, words))
        ):
            data["split"] = name
    return data | given, frame


def _line(key: str, value: Any, comment: str = "", indent: str = "  ") -> str:
    line = f"{indent}{to_yaml(key, inline=True)}: {to_yaml(value, inline=True)}"
    return f"{line:<34}  # {_one_line(comment)}" if comment else line


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def draft_spec(path: Path, target: str, concepts: list[str], overrides: dict[str, Any]) -> str:
    """`overrides` are `data.` keys that the file needs to be read."""
    for key in overrides:
        if not key.startswith("data."):
            raise InputError(
                f"--set {key}: `cct init` takes only keys that start with `data.`. Set others in "
                "the spec."
            )
    checked = load_spec(
        {"data": {"path": str(path)}, "concepts": {"any": "search"}}, overrides
    ).data
    given = checked.model_dump(mode="json", include={key.split(".")[1] for key in overrides})
    data, frame = _data_section(path, target, concepts, given)
    taken = [data.get(key, "") for key in ("target", "input", "split", "group")]
    try:
        names = [str(require_column(frame, name, f"--concept, in {path}")) for name in concepts]
    except InputError as error:
        hint = " For a table of the images' labels, add --set data.labels=FILE."
        raise InputError(f"{error}{hint * (path.is_dir() and 'labels' not in given)}") from None
    names = names or _guess_concepts(frame, [*taken, FILE_COLUMN, "split"])
    if not names and data["kind"] == "table":
        raise InputError(
            f"No column of {path} looks like a concept. Name one with --concept, from: "
            f"{listing(frame.columns)}."
        )
    roles: dict[str, Any] = dict.fromkeys(names, "search")
    for name in names:
        if (
            Dialect().type_of(frame[name]) == "number"
            and len(_distinct(frame[name])) > MOST_VALUES_UNBINNED
        ):
            roles[name] = {"role": "search", "bins": BINS}

    dataset, _ = load_dataset(load_spec({"data": data, "concepts": roles, "discover": not names}))
    schema, train = dataset.schema, dataset.splits["train"].inputs
    notes = [
        *dataset.warnings,
        *overlap_warnings(dataset),
        *check_groups(dataset.splits["validation"].labels, schema),
    ]
    suspects = suspect_columns(dataset)
    certain = [
        n
        for n in suspects
        if n not in names and isinstance(train, pd.DataFrame) and is_identifier(train[n])
    ]
    if certain:
        data["drop"] = [*data.get("drop", []), *certain]
    notes += [
        f"'{name}' {why}: consider adding it to `drop`."
        for name, why in suspects.items()
        if name not in certain
    ]
    comments = {
        "kind": "table, images, text or features",
        "path": f"{len(frame):,} rows",
        "target": f"{len(schema.classes)} classes: {listing(schema.classes, 6)}",
        "split": "any split that it lacks is carved from train",
        "drop": "no inputs" + (f"; {listing(certain)} looks like an identifier" if certain else ""),
    }
    lines = [
        "# Save this as spec.yaml. Preview: cct sweep spec.yaml --dry-run. Run: cct sweep spec.yaml"
    ]
    lines += [f"# Warning: {_one_line(note)}" for note in notes]
    lines += ["data:", *(_line(key, value, comments.get(key, "")) for key, value in data.items())]
    if "group" not in data:
        lines.append(
            "  # group: customer_id              # a column that keeps related rows in one split"
        )
    if names:
        lines += [
            "",
            "# Roles: suppress (must go), search (the sweep decides) or keep (must pass through).",
            *["# No --concept was given, so these are guesses."] * (not concepts),
            "concepts:",
            *(_line(c.name, roles[c.name], listing(c.values, 6)) for c in schema.concepts),
            "# Or `concepts: auto` for every column, and `discover: true` for unlabelled ones.",
            "",
        ]
    else:
        lines += ["", _line("discover", True, "no column looks like a concept", ""), ""]
    source = DEFAULT_SOURCES.get(data["kind"], "identity")
    lines += [
        _line(
            "source", source, "or timm:NAME, torchvision:NAME, hf:NAME, python:FILE:FUNCTION", ""
        ),
        "",
        "search:",
        _line("trials", 40, "raise it, and run again, to go on"),
    ]
    if names:
        lines += [
            "",
            "# constraints:",
            "#" + _line(f"dp_gap/{names[0]}", {"max": 0.05}, indent="   "),
        ]
    return "\n".join(lines) + "\n"
