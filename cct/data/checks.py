"""Looking a data set over before any training: what is refused, and what earns a warning."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.data.dataset import Dataset
from cct.errors import InputError, listing
from cct.labels import Codes, Labels, Schema, contingency
from cct.metric_names import SMALLEST_SCORED_GROUP
from cct.spec.schema import SPLITS

FEWEST_ROWS_OF_A_VALUE = 5
EXAMINED_ROWS = 20_000
EXAMINED_CLASSES = 10
GIVES_AWAY = 0.98
"""The area under the ROC curve at which one column alone tells the target."""
STANDS_OUT = (0.78, 0.12)
"""A lower area, and its lead over every other column, that also deserve a second look."""


def group_sizes(labels: Labels, schema: Schema) -> dict[str, Codes]:
    """For each concept, rows by class and value."""
    classes = len(schema.classes)
    return {
        c.name: contingency(labels.target, labels.concepts[c.name], classes, len(c.values))
        for c in schema.concepts
    }


def thin_groups(labels: Labels, schema: Schema) -> dict[str, dict[str, list[list[Any]]]]:
    """For each concept, the groups that are empty, and those too small to be the worst group."""
    listed = {}
    for concept, sizes in zip(schema.concepts, group_sizes(labels, schema).values(), strict=True):
        masks = {"empty": sizes == 0, "small": (sizes > 0) & (sizes < SMALLEST_SCORED_GROUP)}
        listed[concept.name] = {
            name: [
                [schema.classes[row], concept.values[column]] for row, column in np.argwhere(mask)
            ]
            for name, mask in masks.items()
        }
    return listed


def check_groups(scored: Labels, schema: Schema) -> list[str]:
    """Refuses validation rows too few to score on, and returns warnings about thin groups."""
    for concept, sizes in zip(schema.concepts, group_sizes(scored, schema).values(), strict=True):
        by_value = sizes.sum(0)
        if (by_value >= FEWEST_ROWS_OF_A_VALUE).sum() < 2:
            counts = listing(
                (
                    f"{value}: {count}"
                    for value, count in zip(concept.values, by_value, strict=True)
                ),
                8,
            )
            raise InputError(
                f"concepts.{concept.name}: its groups are too small to score. Two values need "
                f"{FEWEST_ROWS_OF_A_VALUE} validation rows each, and they have {counts}. "
                "Label more rows, or merge values."
            )
    warnings = []
    for name, thin in thin_groups(scored, schema).items():
        if thin["empty"]:
            groups = listing((f"{label} with {value}" for label, value in thin["empty"]), 3)
            warnings.append(
                f"Validation has no rows in some groups of '{name}' ({groups}), so the search "
                "cannot see how a model does there."
            )
    return warnings


def overlap_warnings(dataset: Dataset) -> list[str]:
    """Train and representative both only teach, so their overlap flatters no figure."""
    splits, repeats, shared = dataset.splits, [], []
    for name in ("validation", "test"):
        earlier = [splits[other] for other in SPLITS[: SPLITS.index(name)]]
        hashes = np.concatenate([split.row_hashes for split in earlier])
        units = np.concatenate([split.labels.units for split in earlier])
        if count := np.isin(splits[name].row_hashes, hashes).sum():
            repeats.append(f"{count:,} of {len(splits[name].labels):,} {name} rows")
        if count := len(np.intersect1d(splits[name].labels.units, units)):
            shared.append(f"{count:,} groups in {name}")
    warnings = []
    if repeats:
        warnings.append(
            f"{' and '.join(repeats)} repeat the input of a row in another split. If they are "
            "copies, scores will be too high: remove them, or name a `data.group` column."
        )
    if shared:
        warnings.append(
            f"{' and '.join(shared)} also have rows in another split, so scores may be too high. "
            f"Keep each value of '{dataset.codebook.layout.group}' in one split."
        )
    return warnings


def is_identifier(column: pd.Series) -> bool:
    """For a typed column: a new value in nearly every row, and no measurement."""
    known = column.dropna()
    if len(known) < 20 or known.nunique() < 0.95 * len(known):
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if not pd.api.types.is_float_dtype(column) or (known % 1 != 0).any():
        return False
    words = str(column.name).casefold().replace("-", " ").replace("_", " ").split()
    is_counter = known.is_monotonic_increasing or known.max() - known.min() < 3 * len(known)
    return bool(is_counter or {"id", "key", "index"} & set(words))


def _rank_area(is_positive: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """The ROC's area, by ranks. Importing scikit-learn's would cost the driver 70 MB."""
    mean_rank = pd.Series(scores).rank()[is_positive].mean()
    return float((mean_rank - (is_positive.sum() + 1) / 2) / (~is_positive).sum())


def _area_under_curve(column: pd.Series, target: Codes) -> float:
    """How well the column alone tells each class: learned on half, scored on the rest."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int64) + 1
    else:
        bins = int(np.clip(len(column) // 20, 4, 64))
        codes = np.ceil(column.rank(pct=True).fillna(0).to_numpy() * bins).astype(np.int64)
    first = np.random.default_rng(0).random(len(target)) < 0.5
    counts = contingency(codes[first], target[first], int(codes.max()) + 1, int(target.max()) + 1)
    shares = (counts + counts.sum(0) / counts.sum()) / (counts.sum(1, keepdims=True) + 1)
    areas = [
        _rank_area(target[~first] == label, shares[codes[~first], label])
        for label in np.argsort(-counts.sum(0))[:EXAMINED_CLASSES]
        if 0 < (target[~first] == label).mean() < 1
    ]
    return float(np.mean(areas)) if areas else 0.5


def suspect_columns(dataset: Dataset) -> dict[str, str]:
    """A table's columns that look like identifiers or like the answer, each with the reason."""
    train = dataset.splits["train"]
    if not isinstance(train.inputs, pd.DataFrame):
        return {}
    suspects = {
        str(n): "looks like an identifier"
        for n, column in train.inputs.items()
        if is_identifier(column)
    }
    step = -(-len(train.labels) // EXAMINED_ROWS)
    areas = {
        str(name): _area_under_curve(column.iloc[::step], train.labels.target[::step])
        for name, column in train.inputs.items()
    }
    concept_columns = {
        name for coding in dataset.codebook.concepts.values() for name in coding.columns
    }
    runner_up = sorted([*areas.values(), 0.5])[-2]
    for name, area in areas.items():
        stands_out = (
            area >= STANDS_OUT[0]
            and area - runner_up >= STANDS_OUT[1]
            and name not in concept_columns
        )
        if area >= GIVES_AWAY:
            suspects.setdefault(name, f"gives the target away (alone, it has an AUC of {area:.2f})")
        elif stands_out:
            suspects.setdefault(
                name,
                f"may give the target away (alone, it has an AUC of {area:.2f}; no other is above "
                f"{runner_up:.2f})",
            )
    return suspects


def column_warnings(dataset: Dataset) -> list[str]:
    return [
        f"The column '{name}' {reason}. Unless it is a real input, known at prediction time, list "
        "it in `data.drop`."
        for name, reason in suspect_columns(dataset).items()
    ]
