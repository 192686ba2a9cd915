"""Checks on a data set before any training, with their errors and warnings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core.errors import InputError, listing
from cct.core.labels import SMALLEST_SCORED_GROUP, Codes, Labels, Schema, contingency
from cct.data.dataset import Dataset, Split
from cct.data.identifiers import header_words
from cct.data.kinds import KINDS
from cct.data.modalities.modality import SAMPLED_CELLS
from cct.data.tables.dialect import ColumnType
from cct.spec.schema import SPLITS
from cct.targets import target_of

FEWEST_ROWS_OF_A_VALUE = 5
EXAMINED_ROWS = 20_000
EXAMINED_CLASSES = 10
GIVES_AWAY = 0.98
"""The area under the ROC curve at which one column alone tells the target."""
STANDS_OUT = (0.78, 0.12)
"""A lower area, and its lead over every other column, that also deserve a second look."""
NEAR_GIVEAWAY, MOST_LEAKS = 0.9, 3
"""Columns above this area, and up to this many leading ones, do not hide each other."""
MOST_CODES = 30
RAREST_CHANCE_REPEAT = 1e-8
"""The repeats that independent columns would give a row. Real columns give many more."""
HARMLESS_REPEATS = 1e-3
"""So small a share of a table's rows cannot move a score."""
_CODE_WORDS = {"code", "cd", "id", "zip", "zipcode", "postcode", "type", "category", "status"}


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


def _may_be_chance(split: Split, others: list[Split]) -> NDArray[np.bool_]:
    """The rows of a table that another row may equal by chance, as among a few categories."""
    table = pd.concat([each.inputs for each in (split, *others)], ignore_index=True)
    hashes = np.concatenate([each.row_hashes for each in (split, *others)])

    def occurrences(column: Any) -> Codes:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        return np.bincount(codes)[codes[: len(split.labels)]]

    counts = np.stack([occurrences(column) for _, column in table.items()])
    has_value_of_its_own = counts.min(0) == occurrences(hashes)
    expected_repeats = np.log(counts / len(table)).sum(0) + np.log(len(table))
    return np.asarray(~has_value_of_its_own & (expected_repeats > np.log(RAREST_CHANCE_REPEAT)))


def overlap_warnings(dataset: Dataset) -> list[str]:
    """Rows repeated in validation or test. Overlap of train and representative is harmless."""
    splits, repeats, shared = dataset.splits, [], []
    for name in ("validation", "test"):
        earlier = [splits[other] for other in SPLITS[: SPLITS.index(name)]]
        hashes = np.concatenate([split.row_hashes for split in earlier])
        units = np.concatenate([split.labels.units for split in earlier])
        is_repeat = np.isin(splits[name].row_hashes, hashes)
        if is_repeat.any() and isinstance(splits[name].inputs, pd.DataFrame):
            is_repeat &= ~_may_be_chance(splits[name], earlier)
            is_repeat &= is_repeat.mean() >= HARMLESS_REPEATS
        if count := is_repeat.sum():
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
    """ROC AUC, from ranks. Importing scikit-learn's would cost the driver 70 MB."""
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
    # Good predictors of a number tell its quartiles as well as a leak would tell a class.
    if not target_of(dataset.schema).has_classes:
        return suspects
    step = -(-len(train.labels) // EXAMINED_ROWS)
    areas = {
        str(name): _area_under_curve(column.iloc[::step], train.labels.target[::step])
        for name, column in train.inputs.items()
    }
    concept_columns = {
        name for coding in dataset.codebook.concepts.values() for name in coding.columns
    }
    ranked = [*sorted(areas.values(), reverse=True), 0.5]
    for name, area in areas.items():
        if area >= GIVES_AWAY:
            suspects.setdefault(name, f"gives the target away (alone, it has an AUC of {area:.2f})")
        elif area < NEAR_GIVEAWAY and _is_category(train.inputs[name]):
            continue  # One category often tells much of another, as education does of occupation.
        elif (rest := _ordinary_area(area, ranked)) is not None and name not in concept_columns:
            suspects.setdefault(
                name,
                f"may give the target away (alone, it has an AUC of {area:.2f}; no column without "
                f"this warning is above {rest:.2f})",
            )
    return suspects


def _is_category(column: pd.Series) -> bool:
    """Neither a flag nor a measurement."""
    values = column.nunique()
    return values > 2 and not (pd.api.types.is_float_dtype(column) and values > MOST_CODES)


def _ordinary_area(area: float, ranked: list[float]) -> float | None:
    """If `area` is among a few leaders that stand out, the best of the other columns' areas."""
    least, lead = STANDS_OUT
    for count in range(1, len(ranked)):
        last, rest = ranked[count - 1], ranked[count]
        is_clear = count <= MOST_LEAKS and last >= least and last - rest >= lead
        are_high = rest < NEAR_GIVEAWAY <= last and ranked[0] - rest >= lead
        if area >= last and (is_clear or (are_high and count <= 2 * MOST_LEAKS)):
            return rest
    return None


def _columns_of_type(dataset: Dataset, *wanted: ColumnType) -> list[tuple[str, pd.Series]]:
    train: pd.DataFrame = dataset.splits["train"].inputs
    return [(n, train[n]) for n, kind in dataset.codebook.input_columns.items() if kind in wanted]


def possible_codes(dataset: Dataset) -> dict[str, bool]:
    """Columns of whole numbers that may stand for categories, and whether their names say so."""
    found = {}
    for name, column in _columns_of_type(dataset, "number"):
        if not (column.dropna() % 1).any() and not is_identifier(column):
            is_named = bool(header_words(name) & _CODE_WORDS)
            if column.nunique() > 2 and (is_named or column.nunique() <= MOST_CODES):
                found[name] = is_named
    return found


def _misread_columns(dataset: Dataset) -> Iterator[str]:
    """A table's columns that hold another modality's inputs, and would count as categories."""
    dialect, named = dataset.codebook.layout.dialect, dataset.settled["data"]["categorical"]
    for name, column in _columns_of_type(dataset, "category", "identifier"):
        cells = column.head(SAMPLED_CELLS).dropna().astype(object)
        has_many = name not in named and cells.nunique() > MOST_CODES
        if dialect.as_typed and has_many and dialect.lenient.type_of(cells) == "number":
            yield (
                f"The column '{name}' holds numbers as text, so they are read as categories. If "
                "they are measurements, convert them, as with `pandas.to_numeric`."
            )
        elif cells.nunique() > len(cells) / 2:
            suited = (n for n in ("features", "images", "text") if KINDS[n].modality.suits(cells))
            if other := next(suited, None):
                yield (
                    f"The column '{name}' seems to hold {other}, but a table reads it as "
                    f"categories. Set `data.kind: {other}`, or list it in `data.drop`."
                )


def column_warnings(dataset: Dataset) -> list[str]:
    identifiers = {
        name: f"The column '{name}' looks like an identifier, so the model neither learns nor "
        "stores its values. List it in `data.drop`, or in `data.categorical` if it is a category. "
        "If rows that share a value are related, name it in `data.group`."
        for name, _ in _columns_of_type(dataset, "identifier")
    }
    suspects = [
        f"The column '{name}' {reason}. Unless it is a real input, known at prediction time, list "
        "it in `data.drop`."
        for name, reason in suspect_columns(dataset).items()
        if name not in identifiers
    ]
    codes = [
        f"The column '{name}' is read as a number. If its values are codes, list it in "
        "`data.categorical`."
        for name, is_named in possible_codes(dataset).items()
        if is_named
    ]
    return [*identifiers.values(), *suspects, *codes, *_misread_columns(dataset)]
