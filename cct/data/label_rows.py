"""Encodes the target and concept columns as integers, and assigns each row to a split."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core import limits
from cct.core.errors import InputError, listing, not_one_of
from cct.core.labels import MISSING, TARGET, WEIGHT, Codes, Concept, Labels, Schema
from cct.data.ambiguous_codes import check_codes_stay_apart, check_na_is_a_gap
from cct.data.codes import (
    CodedColumn,
    Coding,
    code_target,
    joined_units,
    quantile_edges,
    read_columns,
    read_measurements,
    read_units,
)
from cct.data.gather import RawRows
from cct.data.precision import origin_of
from cct.data.splits import REPRESENTATIVE, TEST, TRAIN, fill_splits, mixed, within_limits
from cct.data.tables.dialect import Dialect, place
from cct.data.target_column import read_target, target_columns, task_of
from cct.data.weights import read_weights
from cct.spec.schema import SPLITS, Bins, ConceptSpec, DataSpec
from cct.targets import TARGETS

MOST_UNBINNED_NUMBERS = 30
"""A label column is taken for continuous if it has fractions and more distinct numbers than this.

The limit leaves room for rating scales in half or quarter steps.
"""
BINS_OF_ONE_COLUMN, BINS_OF_EACH_COLUMN = 4, 2
"""A continuous concept is binned into quartiles if it has one column.

With several columns, each gets two bins, because every combination of bins is a group.
"""


@dataclass(frozen=True)
class Labelled:
    schema: Schema
    target: Coding
    concepts: dict[str, Coding]
    labels: Labels
    split: Codes
    """Holds each row's split index, or `MISSING` for a row that is left out."""
    warnings: list[str]


def _outside_test(split: Codes) -> NDArray[np.bool_]:
    """Marks the used rows outside the test split. Only they decide which label values exist."""
    return np.asarray((split != TEST) & (split != MISSING))


def label_rows(
    data: DataSpec, concepts: dict[str, ConceptSpec], rows: RawRows, ties: list[Codes]
) -> Labelled:
    """Labels and splits the rows. Rows that share an id in any array of `ties` share a split."""
    return _Labeller(data, concepts, rows, ties).finish()


@dataclass
class _Labeller:
    data: DataSpec
    concepts: dict[str, ConceptSpec]
    rows: RawRows
    ties: list[Codes]
    warnings: list[str] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return self.rows.layout.dialect

    def finish(self) -> Labelled:
        data, frame = self.data, self.rows.frame
        task, target_column = task_of(self.rows), target_columns(self.rows)
        target = read_target(self.rows)
        has_classes = TARGETS[task].has_classes
        if has_classes:
            self._check("data.target", target, target_column, limits.CLASSES)
        binned = {name: self._edges(name, concept) for name, concept in self.concepts.items()}
        readings = {
            name: self._read(
                f"concepts.{name}", binned[name], limits.CONCEPT_VALUES, one_of=given.one_of
            )
            for name, given in self.concepts.items()
        }
        units = read_units(frame, self.rows.layout.group)
        if self.ties and data.rules > 1:
            joined = joined_units([units, *self.ties])
            units = pd.Series(units).groupby(joined).transform("min").to_numpy()
        strata = [reading.codes for reading in readings.values()]
        given, weights = self.rows.given_split, {}
        if data.weight:
            weights = {WEIGHT: read_weights(frame[data.weight], self.dialect)}
            given = np.where(weights[WEIGHT][:, 0] > 0, given, MISSING)
        split = fill_splits(given, units, target.codes, strata, data.seed, data.shares)
        split = self._mixed(self._without_unlabelled(split, target), target, readings)
        split = within_limits(split, units, data.rows, data.seed)

        classes = target.occurring(_outside_test(split))
        target_coding = Coding(target_column, [target.keys[code] for code in classes])
        concepts, codings, codes = [], {}, {}
        for name, reading in readings.items():
            concept, codings[name] = self._concept(name, reading, binned[name], split)
            concepts.append(concept)
            codes[name] = reading.recoded(codings[name].keys).clip(min=MISSING)
        schema = Schema(
            classes=tuple(target.values[code] for code in classes),
            positive=self._positive(target, classes, split) if has_classes else None,
            task=task,
            concepts=tuple(concepts),
        )
        measurements = {
            concept.name: read_measurements(frame, binned[concept.name], self.rows.layout)
            for concept in concepts
            if concept.continuous
        }
        known = data.representative_targets | (split != REPRESENTATIVE)
        target_codes = np.where(known, code_target(target, target_coding), MISSING)
        if TARGETS[task].is_numeric:
            numbers = np.where(known, self.dialect.numbers(frame[self.rows.layout.target]), np.nan)
            origin = float(origin_of(numbers[_outside_test(split)])) if data.rules > 1 else 0.0
            measurements[TARGET] = (numbers - origin).astype(np.float32)[:, None]
            seen = measurements[TARGET][_outside_test(split)].astype(np.float64)
            mean, spread = float(np.nanmean(seen)), float(np.nanstd(seen)) or 1.0
            schema = replace(schema, origin=origin, mean=mean, spread=spread)
        labels = Labels(target_codes, codes, units, measurements | weights)
        return Labelled(schema, target_coding, codings, labels, split, self.warnings)

    def _mixed(self, split: Codes, target: CodedColumn, concepts: dict[str, CodedColumn]) -> Codes:
        if (mixing := self.data.mixing) is None:
            return split
        if mixing.concept not in concepts:
            raise not_one_of("data.mixing.concept", "concept", mixing.concept, concepts)
        codes = concepts[mixing.concept].codes
        agrees = np.where(codes == MISSING, MISSING, codes % len(target.values) == target.codes)
        split = mixed(split, agrees, mixing.eta, self.data.seed)
        if not (split == TRAIN).any():
            raise InputError("data.mixing leaves no training row. Move `eta` towards 0.5.")
        return split

    def _edges(self, name: str, concept: ConceptSpec) -> dict[str, list[float] | None]:
        columns, where = concept.columns or [name], f"concepts.{name}.bins"
        if self.rows.layout.target in columns:
            raise InputError(
                f"concepts.{name}: the target cannot be a concept. Name another column."
            )
        bins: dict[str, Bins] = {}
        if concept.continuous:
            usual = BINS_OF_ONE_COLUMN if len(columns) == 1 else BINS_OF_EACH_COLUMN
            bins = dict.fromkeys(columns, usual)
        if isinstance(concept.bins, dict):
            bins |= concept.bins
        elif concept.bins is not None:
            if len(columns) > 1 and not concept.continuous:
                raise InputError(
                    f"{where}: say which column they cut, like {{{columns[0]}: [30, 60]}}."
                )
            bins = dict.fromkeys(columns, concept.bins)
        edges: dict[str, list[float] | None] = dict.fromkeys(columns)
        for column, given in bins.items():
            if column not in columns:
                raise not_one_of(where, "column", column, columns)
            if isinstance(given, int):
                numbers = self.dialect.numbers(self.rows.frame[column])
                edges[column] = quantile_edges(numbers[self.rows.given_split != TEST], given)
            else:
                edges[column] = sorted(set(given))
        return edges

    def _read(
        self, key: str, columns: dict[str, list[float] | None], most: int, *, one_of: bool = False
    ) -> CodedColumn:
        for name, edges in columns.items():
            if edges is None and not one_of:
                check_na_is_a_gap(self.rows.frame[name], self.rows.layout)
                check_codes_stay_apart(self.rows.frame[name], self.rows.layout)
        names = self.rows.layout.class_names
        reading = read_columns(
            self.rows.frame, columns, self.dialect, one_of=one_of, class_names=names
        )
        self._check(key, reading, columns, most)
        return reading

    def _check(self, key: str, reading: CodedColumn, columns: Collection[str], most: int) -> None:
        values, is_target = reading.values, key == "data.target"
        fractions = any(isinstance(value, float) for value in values)
        are_numbers = not any(isinstance(value, str) for value in values)
        if (
            len(values) > MOST_UNBINNED_NUMBERS
            and are_numbers
            and (fractions or len(values) > most)
        ):
            fix = (
                "To predict a number, set `data.task: regression`"
                if is_target
                else "Give it `bins`, like {bins: 4}, or `continuous: true`"
            )
            why = (
                f"past the limit of {most:,} values"
                if len(values) > most
                else "some with fractions, so it is a measurement"
            )
            raise InputError(
                f"{key}: '{listing(columns)}' holds {len(values):,} different numbers, "
                f"{why}. {fix}."
            )
        if len(values) > most:
            raise InputError(
                f"{key}: '{listing(columns)}' has {len(values):,} values, past the limit of "
                f"{most:,}. Merge rare ones."
            )
        if len(values) < 2:
            found = f"only one value, '{values[0]}'" if values else "no values"
            raise InputError(
                f"{key}: '{listing(columns)}' has {found}. Name a column with two or more."
            )
        if reading.merged:
            spellings = listing((" = ".join(map(repr, each)) for each in reading.merged), 5)
            self.warnings.append(
                f"{key}: read as one value each: {spellings}. If they differ, set "
                "`data.exact_labels: true`."
            )

    def _without_unlabelled(self, split: Codes, target: CodedColumn) -> Codes:
        unlabelled = target.codes == MISSING
        moved = unlabelled & (split == REPRESENTATIVE) & (self.rows.given_split == TRAIN)
        if moved.any():
            self.warnings.append(
                f"{moved.sum():,} rows have no target value. They serve in the representative "
                "split only."
            )
        dropped = unlabelled & ~np.isin(split, (REPRESENTATIVE, MISSING))
        if dropped.any():
            first = place(self.rows.frame[self.rows.layout.target], int(dropped.argmax()))
            self.warnings.append(
                f"{dropped.sum():,} rows have no target value and are left out. The first is "
                f"{first}."
            )
        split = np.where(dropped, MISSING, split)
        for part, name in enumerate(SPLITS):
            if not (split == part).any():
                raise InputError(
                    f"The {name} split has no usable rows. Give more rows, or more groups, with a "
                    "target value."
                )
        return split

    def _position(self, key: str, given: str, reading: CodedColumn, among: list[int]) -> int:
        values = [reading.values[code] for code in among]
        if given in values:  # Class names may differ only in their case.
            return values.index(given)
        # The user may give a class by its name or by its integer code.
        key_of = self.dialect.lenient.key
        keys = [*map(key_of, values), *(reading.keys[code] for code in among)]
        if key_of(given) not in keys:
            raise not_one_of(key, "value", given, values)
        return keys.index(key_of(given)) % len(values)

    def _positive(self, target: CodedColumn, classes: list[int], split: Codes) -> int | None:
        trained = target.occurring(split == TRAIN)
        if len(trained) < 2:
            raise InputError(
                "data.target: the training rows have only one value, "
                f"'{target.values[trained[0]]}'. Add rows of another class."
            )
        if untrained := sorted(set(target.occurring(split != MISSING)) - set(trained)):
            names = listing((target.values[code] for code in untrained), 5)
            self.warnings.append(
                f"No training row has the class {names}; such rows will count as errors."
            )
        given = self.data.positive
        if len(classes) > 2:
            if given is not None:
                raise InputError(
                    f"data.positive needs two classes, and there are {len(classes)}: "
                    f"{listing((target.values[c] for c in classes), 8)}. Remove it."
                )
            return None
        return 1 if given is None else self._position("data.positive", given, target, classes)

    def _concept(
        self, name: str, reading: CodedColumn, columns: dict[str, list[float] | None], split: Codes
    ) -> tuple[Concept, Coding]:
        known = reading.occurring(_outside_test(split))
        taught = reading.occurring(split == REPRESENTATIVE)
        if len(taught) < 2:
            found = f"only the value '{reading.values[taught[0]]}'" if taught else "no labels"
            raise InputError(
                f"concepts.{name} has {found} in the representative split, which teaches the "
                "suppressor. Label rows there with two values or more."
            )
        given = self.concepts[name].reference
        if given is None:
            codes = reading.codes[(split == REPRESENTATIVE) & (reading.codes != MISSING)]
            reference = int(np.bincount(codes).argmax())
        else:
            reference = taught[self._position(f"concepts.{name}.reference", given, reading, taught)]
        tested = reading.codes[split == TEST]
        if unscored := int((~np.isin(tested, known)).sum()):
            self.warnings.append(
                f"{unscored:,} of {len(tested):,} test rows have no label for '{name}', or one "
                "that no other split has. Its gaps and leakage on test rest on the other rows."
            )
        if unlabelled := int((reading.codes[_outside_test(split)] == MISSING).sum()):
            self.warnings.append(
                f"{unlabelled:,} rows outside test have no label for '{name}'. They are in none of "
                "its groups."
            )
        concept = Concept(
            name=name,
            role=self.concepts[name].role,
            values=tuple(reading.values[code] for code in known),
            reference=known.index(reference),
            continuous=self.concepts[name].continuous,
        )
        return concept, Coding(
            columns, [reading.keys[code] for code in known], self.concepts[name].one_of
        )
