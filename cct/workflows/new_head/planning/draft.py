"""`cct init`: looking at a file, and writing a commented spec that runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from cct.core.errors import InputError, listing, not_one_of
from cct.core.labels import Schema
from cct.data.assemble import load_dataset
from cct.data.checks import (
    check_groups,
    is_identifier,
    overlap_warnings,
    possible_codes,
    suspect_columns,
)
from cct.data.dataset import Dataset
from cct.data.gather import layout_of
from cct.data.kinds import kind_of
from cct.data.layout import DataFile, find_column, require_column
from cct.data.modalities.image_folders import is_image_folder
from cct.data.modalities.images import FILE_COLUMN
from cct.data.split_names import looks_like_folds, looks_like_split
from cct.data.splits import TRAIN
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.dialect import Dialect
from cct.data.tables.shards import SPLIT_COLUMN
from cct.nn.devices import usable_cards
from cct.sources.load import smaller_side
from cct.spec.draft_lines import check_only_data, line, one_line
from cct.spec.loader import load_spec
from cct.workflows.new_head.planning.goals import GOALS, Goal
from cct.workflows.new_head.planning.guess import (
    distinct_values,
    guess_concepts,
    guess_input,
    is_a_number_to_predict,
    kind_of_path,
)
from cct.workflows.new_head.target_kinds import target_kind

MOST_VALUES_UNBINNED = 12
"""A numeric concept with more values is cut into bins, or its groups would be tiny."""
DINO, DINO_SIDE, MOST_IMAGES_ON_A_CPU = "hf:facebook/dinov2-small", 224, 10_000
"""DINOv2 holds up far better on other sources than ResNet-18, and takes three times as long.

Two cores run it on this many images in about 20 minutes.
"""

BINS = 4
"""Quartiles follow a numeric concept roughly, and still leave each group many rows."""


def _require(frame: pd.DataFrame, name: str, flag: str, path: Path) -> str:
    """Return the column's name as the file spells it, or raise with a fix for this kind of path."""
    try:
        return str(require_column(frame, name, f"{flag}, in {path}"))
    except InputError as error:
        if is_image_folder(path):
            hint = (
                " For a table of the images' labels, add --set data.labels=FILE. To name the "
                "levels of folders, add --set 'data.folders=[domain, class]'."
            )
        else:
            hint = " If the file has no header, add --set 'data.columns=[first, second]'."
        may_help = flag == "--target" or path.is_dir()
        raise InputError(f"{error}{hint if may_help else ''}") from None


def _data_section(
    path: Path, target: str | None, concepts: list[str], given: dict[str, Any]
) -> tuple[dict[str, Any], pd.DataFrame, list[str]]:
    """Return the spec's `data` section, the rows, and notes on what was guessed."""
    kind = given.get("kind") or kind_of_path(path)
    data = {"kind": kind or "table", "path": str(path)}
    data |= {"task": "none"} if target is None else {"target": target}
    labels = [*filter(None, [target]), *concepts]
    checked = load_spec({"data": data | given, "concepts": {"any": "search"}}).data
    file = DataFile(checked.files()[TRAIN], labels, checked.labels)
    frame = kind_of(checked.kind).read_rows(file, layout_of(checked))
    data["path"] = str(file.path)
    if target is not None:
        data["target"] = _require(frame, target, "--target", path)
        data |= {"task": "regression"} if is_a_number_to_predict(frame, data["target"]) else {}
    if kind is not None:
        return data | given, frame, file.warnings
    named = [find_column(frame.columns, name) for name in (*labels, *checked.drop)]
    if inputs := checked.input_names():
        named = [n for n in frame if find_column(inputs, str(n)) is None]
    taken = [n for n in frame if n in named or looks_like_split(frame[n], Dialect())]
    guessed, notes = guess_input(frame, taken)
    data |= guessed | given
    if "drop" in guessed:
        data["drop"] = [*checked.drop, *guessed["drop"]]
    return data, frame, file.warnings + notes


def _roles(frame: pd.DataFrame, names: list[str], goal: Goal) -> dict[str, Any]:
    def needs_bins(name: str) -> bool:
        is_number = name not in frame.attrs.get(CLASS_NAMES, ())
        is_number = is_number and Dialect().type_of(frame[name]) == "number"
        return is_number and distinct_values(frame[name]) > MOST_VALUES_UNBINNED

    usual = goal.concept if len(goal.concept) > 1 else goal.concept["role"]
    return {n: goal.concept | {"bins": BINS} if needs_bins(n) else usual for n in names}


def _data_lines(
    data: dict[str, Any], dataset: Dataset, rows: int, suspects: list[str]
) -> list[str]:
    classes, positive = dataset.schema.classes, dataset.schema.positive
    settled = {key: dataset.settled["data"][key] for key in ("split", "split_values", "drop")}
    settled["drop"] = [*settled["drop"], *suspects]
    data = data | {key: value for key, value in settled.items() if value}
    if positive is not None:
        data["positive"] = classes[positive]
    comments = {
        "kind": "table, images, text or features",
        "path": f"{rows:,} rows",
        "target": target_kind(dataset.schema).describe(dataset.schema),
        "task": "classification, regression or none",
        "positive": "the positive class, whose rates the gaps compare",
        "split": "any split that it lacks is carved from train",
        "drop": "no inputs",
    }
    if suspects:
        comments["drop"] += f"; {listing(suspects)} looks like an identifier"
    lines = ["data:", *(line(key, value, comments.get(key, "")) for key, value in data.items())]
    if codes := [name for name in possible_codes(dataset) if name not in suspects]:
        hint = "data.categorical: these are read as numbers; list any that hold codes"
        lines.append(line("categorical", codes, hint, "  # "))
    if "group" not in data:
        hint = "a column that keeps related rows in one split"
        lines.append(line("group", "customer_id", hint, "  # "))
    return lines


def _concept_lines(
    roles: dict[str, Any], dataset: Dataset, *, are_guesses: bool, discovers: bool
) -> list[str]:
    discover = line("discover", True, "looks for a shortcut that nobody labelled", "")
    if not roles:
        return [discover]
    return [
        "# Roles: suppress (must go), search (the sweep decides) or keep (must pass through).",
        *(["# No --concept was given, so these are guesses."] if are_guesses else []),
        "concepts:",
        *(line(c.name, roles[c.name], listing(c.values, 6)) for c in dataset.schema.concepts),
        "# Or `concepts: auto` for every column, and `discover: true` for unlabelled ones.",
        *([discover] if discovers else []),
    ]


def _best_source(dataset: Dataset) -> str | dict[str, Any]:
    """Choose DINOv2 for images if it can be had in reasonable time, and else the usual source."""
    modality, train = dataset.codebook.modality, dataset.splits["train"].inputs
    rows = sum(len(split.labels) for split in dataset.splits.values())
    is_affordable = rows <= MOST_IMAGES_ON_A_CPU or bool(usable_cards())
    if modality.name != "images" or not (is_affordable and find_spec("transformers")):
        return modality.source_for(train)
    encoder = modality.encoder(train, dataset.codebook.layout, {}, None)
    side = smaller_side(encoder, train, DINO_SIDE)
    return {"name": DINO, "image_size": side} if side else DINO


def _goal_lines(name: str, schema: Schema) -> list[str]:
    goal = GOALS[name]
    lines = [f"# The goal is {name}: {goal.meaning}. With `cct init --goal`, there is also"]
    lines += [f"#   {other}: {each.meaning}" for other, each in GOALS.items() if other != name]
    lines.append(line("objectives", goal.objectives(schema), indent=""))
    if bounds := goal.constraints(schema):
        lines += ["constraints:", *(line(gap, bound) for gap, bound in bounds.items())]
    return lines


def draft_spec(
    path: Path, target: str | None, concepts: list[str], overrides: dict[str, Any], goal: str
) -> str:
    """Write a commented spec for a file. `overrides` holds the `data.` keys needed to read it."""
    if goal not in GOALS:
        raise not_one_of("--goal", "goal", goal, GOALS)
    if target is None and goal != "erasure":
        raise InputError(
            "--target is required, except with --goal erasure. Name the column to predict."
        )
    check_only_data(overrides)
    checked = load_spec({"data": {"path": str(path)}, "concepts": {"any": "search"}}, overrides)
    given = checked.data.model_dump(mode="json", include={key.split(".")[1] for key in overrides})
    data, frame, notes = _data_section(path, target, concepts, given)
    names = [_require(frame, name, "--concept", path) for name in concepts]
    inputs = data["input"] if isinstance(data.get("input"), list) else [data.get("input")]
    taken = [*inputs, FILE_COLUMN, SPLIT_COLUMN, *data.get("drop", ())]
    taken += [data.get(key) for key in ("target", "split", "group")]
    taken += [
        n for n in frame if looks_like_split(frame[n], Dialect()) or looks_like_folds(frame[n])
    ]
    names = names or guess_concepts(frame, taken)
    roles = _roles(frame, names, GOALS[goal])
    if not names and goal != "robustness":
        raise InputError(
            f"No column of {path} looks like a concept. Name one with --concept, from: "
            f"{listing(frame.columns)}."
        )

    dataset = load_dataset(load_spec({"data": data, "concepts": roles, "discover": not names}))
    train, suspects = dataset.splits["train"].inputs, suspect_columns(dataset)
    identifiers = [name for name in suspects if name not in names and is_identifier(train[name])]
    notes += [*dataset.warnings, *overlap_warnings(dataset)]
    notes += check_groups(dataset.splits["validation"].labels, dataset.schema)
    notes += [
        f"'{name}' {why}: consider adding it to `drop`."
        for name, why in suspects.items()
        if name not in identifiers
    ]
    discovers = not concepts and goal == "robustness" and dataset.schema.task == "classification"
    sources = "or timm:NAME, torchvision:NAME, hf:NAME, python:FILE:FUNCTION"
    lines = [
        "# Save this as spec.yaml, and run `cct sweep spec.yaml`. Add --dry-run for a preview.",
        *(f"# {one_line(each)}" for each in dataset.account),
        *(f"# Warning: {one_line(note)}" for note in dict.fromkeys(notes)),
        *_data_lines(data, dataset, len(frame), identifiers),
        "",
        *_concept_lines(roles, dataset, are_guesses=not concepts, discovers=discovers),
        "",
        *_goal_lines(goal, dataset.schema),
        "",
        line("source", _best_source(dataset), sources, ""),
        "",
        "search:",
        line("seed", 0),
        line("trials", 40, "a fixed budget; without one, it stops when it has converged", "  # "),
    ]
    if names and goal == "robustness":
        lines += [
            "",
            "# constraints:",
            "#" + line(f"dp_gap/{names[0]}", {"max": 0.05}, indent="   "),
        ]
    return "\n".join(lines) + "\n"
