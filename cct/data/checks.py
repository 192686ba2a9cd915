"""Checks that find tiny groups, duplicate rows and leaking columns before any training."""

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
"""A concept value needs this many validation rows. With fewer, one row moves its score by 25%."""
EXAMINED_ROWS = 20_000
"""Column checks sample at most this many rows, so that they stay quick on large tables."""
EXAMINED_CLASSES = 10
"""The check for columns that leak the target averages its AUC over this many largest classes.

Each further class would cost another sort of the column.
"""
GIVES_AWAY = 0.98
"""A column that alone predicts the target with this ROC AUC is reported as a leak.

Real inputs seldom come this close to 1, and a leak with a few wrong cells still does.
"""
SUSPECT_AUC, SUSPECT_LEAD = 0.78, 0.12
"""A column may leak the target if it alone has this ROC AUC, and this lead over the other columns.

Both are judgements: lower values catch weaker leaks, but also flag legitimate strong predictors.
"""
NEAR_GIVEAWAY, MOST_LEAKS = 0.9, 3
"""Several columns often leak the target, so up to `MOST_LEAKS` may be flagged together.

The limit doubles if each has a ROC AUC of at least `NEAR_GIVEAWAY`. A larger set more likely
consists of legitimate strong predictors.
"""
FEWEST_ID_ROWS, DISTINCT_ID_SHARE = 20, 0.95
"""A column is taken for a row id only with at least this many rows and this share of them distinct.

In a shorter column, the values may all differ by chance.
"""
MOST_CODES = 30
"""A column with at most this many distinct values may be categorical.

A higher limit would take in measurements such as age.
"""
RAREST_CHANCE_REPEAT = 1e-8
"""A duplicate row counts as chance if its expected number of occurrences exceeds this.

The expectation assumes independent columns. The limit is tiny because real columns are correlated,
and so repeat far more often than that.
"""
HARMLESS_REPEATS = 1e-3
"""Duplicates below this share of a split get no warning, as they move accuracy by under 0.001."""
_CODE_WORDS = {"code", "cd", "id", "zip", "zipcode", "postcode", "type", "category", "status"}


def group_sizes(labels: Labels, schema: Schema) -> dict[str, Codes]:
    """Counts, for each concept, the rows with each combination of class and concept value."""
    classes = len(schema.classes)
    return {
        c.name: contingency(labels.target, labels.concepts[c.name], classes, len(c.values))
        for c in schema.concepts
    }


def thin_groups(labels: Labels, schema: Schema) -> dict[str, dict[str, list[list[Any]]]]:
    """Lists each concept's (class, value) groups that are empty or too small to score."""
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
    """Refuses a concept with too few validation rows, and returns warnings about empty groups."""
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
    """Marks the table rows whose values are so common that another row may match by chance."""
    table = pd.concat([each.inputs for each in (split, *others)], ignore_index=True)
    hashes = np.concatenate([each.row_hashes for each in (split, *others)])

    def occurrences(column: Any) -> Codes:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        return np.bincount(codes)[codes[: len(split.labels)]]

    counts = np.stack([occurrences(column) for _, column in table.items()])
    has_unique_value = counts.min(0) == occurrences(hashes)
    expected_repeats = np.log(counts / len(table)).sum(0) + np.log(len(table))
    return np.asarray(~has_unique_value & (expected_repeats > np.log(RAREST_CHANCE_REPEAT)))


def overlap_warnings(dataset: Dataset) -> list[str]:
    """Warns of validation and test rows, or groups of rows, that also occur in another split."""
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
    """Tells whether a column looks like a row id: nearly all distinct, and not a measurement."""
    known = column.dropna()
    if len(known) < FEWEST_ID_ROWS or known.nunique() < DISTINCT_ID_SHARE * len(known):
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if not pd.api.types.is_float_dtype(column) or (known % 1 != 0).any():
        return False
    words = str(column.name).casefold().replace("-", " ").replace("_", " ").split()
    # Row numbers are sorted, or else dense: they cover over a third of the integers in their
    # range, even after shuffling and deleting some rows.
    is_counter = known.is_monotonic_increasing or known.max() - known.min() < 3 * len(known)
    return bool(is_counter or {"id", "key", "index"} & set(words))


def _rank_area(is_positive: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Computes ROC AUC from ranks. Importing scikit-learn for it would cost 70 MB of memory."""
    mean_rank = pd.Series(scores).rank()[is_positive].mean()
    return float((mean_rank - (is_positive.sum() + 1) / 2) / (~is_positive).sum())


def _area_under_curve(column: pd.Series, target: Codes) -> float:
    """Returns the held-out ROC AUC of predicting the class from this column alone."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int64) + 1
    else:
        # About 20 rows a bin keep its class shares steady, and more than 64 bins add little.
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
    """Maps each column that looks like an identifier or a leak of the target to the reason."""
    train = dataset.splits["train"]
    if not isinstance(train.inputs, pd.DataFrame):
        return {}
    suspects = {
        str(n): "looks like an identifier"
        for n, column in train.inputs.items()
        if is_identifier(column)
    }
    # Regression is not checked for leaks: an honest predictor of a number has a high AUC too.
    if not target_of(dataset.schema).has_classes:
        return suspects
    step = -(-len(train.labels) // EXAMINED_ROWS)
    areas = {
        str(name): _area_under_curve(column.iloc[::step], train.labels.target[::step])
        for name, column in train.inputs.items()
    }
    # Concept columns, and columns with the predictions of the user's own model, often predict the
    # target well for good reason. They are reported as leaks only if they do so almost perfectly.
    expected = {name for coding in dataset.codebook.concepts.values() for name in coding.columns}
    expected.update(dataset.codebook.layout.scores or ())
    ranked = [*sorted(areas.values(), reverse=True), 0.5]
    for name, area in areas.items():
        rest = _ordinary_area(area, ranked)
        if area >= GIVES_AWAY:
            suspects.setdefault(name, f"gives the target away (alone, it has an AUC of {area:.2f})")
        elif area < NEAR_GIVEAWAY and _is_category(train.inputs[name]):
            continue  # A category often predicts another honestly, as education does occupation.
        elif rest is not None and name not in expected:
            suspects.setdefault(
                name,
                f"may give the target away (alone, it has an AUC of {area:.2f}; no column without "
                f"this warning is above {rest:.2f})",
            )
    return suspects


def _is_category(column: pd.Series) -> bool:
    """Tells whether a column is categorical with more than two values."""
    values = column.nunique()
    return values > 2 and not (pd.api.types.is_float_dtype(column) and values > MOST_CODES)


def _ordinary_area(area: float, ranked: list[float]) -> float | None:
    """If `area` is one of a few AUCs far above the others, returns the highest of those others.

    `ranked` holds every column's AUC for predicting the target, in falling order.
    """
    for count in range(1, len(ranked)):
        last, rest = ranked[count - 1], ranked[count]
        is_clear = count <= MOST_LEAKS and last >= SUSPECT_AUC and last - rest >= SUSPECT_LEAD
        are_high = rest < NEAR_GIVEAWAY <= last and ranked[0] - rest >= SUSPECT_LEAD
        if area >= last and (is_clear or (are_high and count <= 2 * MOST_LEAKS)):
            return rest
    return None


def _columns_of_type(dataset: Dataset, *wanted: ColumnType) -> list[tuple[str, pd.Series]]:
    train: pd.DataFrame = dataset.splits["train"].inputs
    return [(n, train[n]) for n, kind in dataset.codebook.input_columns.items() if kind in wanted]


def possible_codes(dataset: Dataset) -> dict[str, bool]:
    """Finds integer columns that may be categories, and tells whether each one's name says so."""
    found = {}
    for name, column in _columns_of_type(dataset, "number"):
        if not (column.dropna() % 1).any() and not is_identifier(column):
            is_named = bool(header_words(name) & _CODE_WORDS)
            if column.nunique() > 2 and (is_named or column.nunique() <= MOST_CODES):
                found[name] = is_named
    return found


def _misread_columns(dataset: Dataset) -> Iterator[str]:
    """Warns of columns that are read as categories but hold numbers, texts, images or vectors."""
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
