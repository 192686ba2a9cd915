"""From a spec's rows to a `Dataset`: labels coded, inputs typed, rows split."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct import limits
from cct.data.cells import ColumnType, Dialect, place
from cct.data.coding import UNSEEN, Coding, Reading, read_columns, read_units
from cct.data.dataset import Codebook, Dataset, Split
from cct.data.gathering import Gathered, gather, input_columns
from cct.data.hashing import short_hash
from cct.data.images import check_images
from cct.data.reading import IMAGE_KINDS, Inputs, take, texts, vectors
from cct.data.splitting import REPRESENTATIVE, TEST, TRAIN, fill_splits
from cct.errors import InputError, listing, not_one_of
from cct.labels import MISSING, Codes, Concept, Labels, Schema
from cct.spec.schema import SPLITS, Bins, ConceptSpec, Spec

MOST_UNBINNED_NUMBERS = 30


def load_dataset(spec: Spec) -> tuple[Dataset, Spec]:
    """The data, and the spec with all that the data settles filled in."""
    return _Assembly(spec, gather(spec)).finish()


@dataclass
class _Assembly:
    spec: Spec
    rows: Gathered
    warnings: list[str] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return self.rows.layout.dialect

    def finish(self) -> tuple[Dataset, Spec]:
        data, frame = self.rows.data, self.rows.frame
        target_column: dict[str, list[float] | None] = {str(data.target): None}
        target = self._read("data.target", target_column, limits.CLASSES)
        binned = {name: self._edges(name, concept) for name, concept in self.spec.concepts.items()}
        readings = {
            name: self._read(f"concepts.{name}", binned[name], limits.CONCEPT_VALUES)
            for name in binned
        }
        units = read_units(frame, data.group)
        strata = [reading.codes for reading in readings.values()]
        split = fill_splits(self.rows.given_split, units, target.codes, strata, data.seed)
        split = self._without_unlabelled(split, target)

        classes = target.occurring((split != TEST) & (split != MISSING))
        target_coding = Coding(target_column, [target.keys[code] for code in classes])
        concepts, codings, codes = [], {}, {}
        for name, reading in readings.items():
            concept, codings[name] = self._concept(name, reading, binned[name], split)
            concepts.append(concept)
            codes[name] = reading.recoded(codings[name].keys).clip(min=MISSING)
        schema = Schema(
            classes=tuple(target.values[code] for code in classes),
            positive=self._positive(target, classes, split),
            concepts=tuple(concepts),
        )
        labels = Labels(code_target(target, target_coding), codes, units)
        types = self._column_types(split == TRAIN)
        inputs, hashes = self._inputs(types)
        splits: dict[str, Split] = {
            name: Split(take(inputs, rows), labels.take(rows), hashes[rows])
            for part, name in enumerate(SPLITS)
            for rows in [np.flatnonzero(split == part)]
        }
        codebook = Codebook(
            layout=self.rows.layout,
            schema=schema,
            target=target_coding,
            concepts=codings,
            input_columns=types,
        )
        return Dataset(codebook, splits, self.warnings), self._filled_spec(codebook)

    def _filled_spec(self, codebook: Codebook) -> Spec:
        schema, concepts = codebook.schema, {}
        for concept in schema.concepts:
            columns = codebook.concepts[concept.name].columns
            concepts[concept.name] = self.spec.concepts[concept.name].model_copy(
                update={
                    "columns": list(columns),
                    "bins": {name: edges for name, edges in columns.items() if edges} or None,
                    "reference": str(concept.values[concept.reference]),
                    "input": self.spec.concepts[concept.name].input is not False
                    and concept.role != "suppress"
                    and self.rows.data.kind == "table",
                }
            )
        positive = None if schema.positive is None else str(schema.classes[schema.positive])
        data = self.rows.data.model_copy(update={"positive": positive})
        return self.spec.model_copy(update={"data": data, "concepts": concepts})

    def _edges(self, name: str, concept: ConceptSpec) -> dict[str, list[float] | None]:
        columns, where = concept.columns or [name], f"concepts.{name}.bins"
        if self.rows.data.target in columns:
            raise InputError(
                f"concepts.{name}: the target cannot be a concept. Name another column."
            )
        bins: dict[str, Bins] = {}
        if isinstance(concept.bins, dict):
            bins = concept.bins
        elif concept.bins is not None:
            if len(columns) > 1:
                raise InputError(
                    f"{where}: say which column they cut, like {{{columns[0]}: [30, 60]}}."
                )
            bins = {columns[0]: concept.bins}
        edges: dict[str, list[float] | None] = dict.fromkeys(columns)
        for column, given in bins.items():
            if column not in columns:
                raise not_one_of(where, "column", column, columns)
            if isinstance(given, int):
                numbers = self.dialect.numbers(self.rows.frame[column])[
                    self.rows.given_split != TEST
                ]
                quantiles = np.nanquantile(numbers, np.arange(1, given) / given, method="higher")
                edges[column] = np.unique(quantiles).tolist()
            else:
                edges[column] = sorted(set(given))
        return edges

    def _read(self, key: str, columns: dict[str, list[float] | None], most: int) -> Reading:
        reading = read_columns(self.rows.frame, columns, self.dialect)
        values, is_target = reading.values, key == "data.target"
        fractions = any(isinstance(value, float) for value in values)
        are_numbers = not any(isinstance(value, str) for value in values)
        if (
            len(values) > MOST_UNBINNED_NUMBERS
            and are_numbers
            and (fractions or len(values) > most)
        ):
            fix = (
                "cct predicts classes: cut the column into some"
                if is_target
                else "Give it `bins`, like {bins: 4}"
            )
            raise InputError(
                f"{key}: '{listing(columns)}' holds {len(values):,} different numbers (the limit "
                f"is {most:,} values). {fix}."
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
        return reading

    def _without_unlabelled(self, split: Codes, target: Reading) -> Codes:
        unlabelled = target.codes == MISSING
        moved = unlabelled & (split == REPRESENTATIVE) & (self.rows.given_split == TRAIN)
        if moved.any():
            self.warnings.append(
                f"{moved.sum():,} rows have no target value. They serve in the representative "
                "split only."
            )
        if (dropped := unlabelled & (split != REPRESENTATIVE)).any():
            first = place(self.rows.frame[self.rows.data.target], int(dropped.argmax()))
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

    def _position(self, key: str, given: str, reading: Reading, among: list[int]) -> int:
        values = [reading.values[code] for code in among]
        keys = [self.dialect.key(value) for value in values]
        if self.dialect.key(given) not in keys:
            raise not_one_of(key, "value", given, values)
        return keys.index(self.dialect.key(given))

    def _positive(self, target: Reading, classes: list[int], split: Codes) -> int | None:
        if len(trained := target.occurring(split == TRAIN)) < 2:
            raise InputError(
                "data.target: the training rows have only one value, "
                f"'{target.values[trained[0]]}'. Add rows of another class."
            )
        if untrained := sorted(set(target.occurring(split != MISSING)) - set(trained)):
            names = listing((target.values[code] for code in untrained), 5)
            self.warnings.append(
                f"No training row has the class {names}; such rows will count as errors."
            )
        given = self.rows.data.positive
        if len(classes) > 2:
            if given is not None:
                raise InputError(
                    f"data.positive needs two classes, and there are {len(classes)}: "
                    f"{listing((target.values[c] for c in classes), 8)}. Remove it."
                )
            return None
        return 1 if given is None else self._position("data.positive", given, target, classes)

    def _concept(
        self, name: str, reading: Reading, columns: dict[str, list[float] | None], split: Codes
    ) -> tuple[Concept, Coding]:
        known = reading.occurring((split != TEST) & (split != MISSING))
        taught = reading.occurring(split == REPRESENTATIVE)
        if len(taught) < 2:
            found = f"only the value '{reading.values[taught[0]]}'" if taught else "no labels"
            raise InputError(
                f"concepts.{name} has {found} in the representative split, which teaches the "
                "suppressor. Label rows there with two values or more."
            )
        given = self.spec.concepts[name].reference
        if given is None:
            codes = reading.codes[(split == REPRESENTATIVE) & (reading.codes != MISSING)]
            reference = int(np.bincount(codes).argmax())
        else:
            reference = taught[self._position(f"concepts.{name}.reference", given, reading, taught)]
        if unlabelled := int(
            ((reading.codes == MISSING) & (split != MISSING) & (split != TEST)).sum()
        ):
            self.warnings.append(
                f"{unlabelled:,} rows outside test have no label for '{name}'. They are in none of "
                "its groups."
            )
        concept = Concept(
            name=name,
            role=self.spec.concepts[name].role,
            values=tuple(reading.values[code] for code in known),
            reference=known.index(reference),
        )
        return concept, Coding(columns, [reading.keys[code] for code in known])

    def _column_types(self, training: NDArray[np.bool_]) -> dict[str, ColumnType]:
        data, frame = self.rows.data, self.rows.frame
        if data.kind != "table":
            return {}
        names = [
            n
            for n in input_columns(self.spec, data, frame)
            if frame[n].notna().to_numpy()[training].any()
        ]
        if not names:
            raise InputError(
                "data: no input column is left. Shorten `data.drop`, or suppress fewer columns."
            )
        return {
            name: "category"
            if name in data.categorical
            else self.dialect.type_of(frame[name][training])
            for name in names
        }

    def _inputs(self, types: dict[str, ColumnType]) -> tuple[Inputs, NDArray[np.uint64]]:
        data, frame = self.rows.data, self.rows.frame
        if data.kind == "table":
            table = pd.DataFrame(
                {name: self.dialect.typed(frame[name], kind) for name, kind in types.items()},
                copy=False,
            )
            return table, pd.util.hash_pandas_object(table, index=False).to_numpy()
        column = frame[data.input]
        if data.kind in IMAGE_KINDS:
            return column.to_numpy(object), check_images(column)
        if data.kind == "text":
            cells = texts(column).to_numpy(object)
            if empty := sum(not cell.strip() for cell in cells):
                self.warnings.append(
                    f"{empty:,} rows have no text in '{data.input}'. They are read as empty texts."
                )
            return cells, pd.util.hash_array(cells)
        stacked = vectors(column)
        return stacked, np.array([short_hash(row.tobytes()) for row in stacked], dtype=np.uint64)


def code_target(reading: Reading, coding: Coding) -> Codes:
    """A class that the model does not know gets a code of its own, and so counts as an error."""
    codes = reading.recoded(coding.keys)
    return np.where(codes == UNSEEN, len(coding.keys), codes)
