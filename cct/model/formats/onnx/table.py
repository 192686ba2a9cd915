"""Rebuilds `TableEncoder` from ONNX nodes, so that the exported graph takes raw columns."""

import math
from typing import Any

import numpy as np

from cct.core.extras import require
from cct.data.modalities.table import DAYS_IN_CYCLES, FARTHEST, TableEncoder
from cct.data.tables.dialect import positions_in
from cct.model.formats.onnx.spellings import NUMBER, literal, number_of, pattern_of

SECONDS_IN_A_DAY = 86_400
TRUTHS = ("true", "false", "True", "False", "1", "0")


class TableGraph:
    """Builds the ONNX nodes that encode a table's columns.

    Number columns come in as doubles, categories as strings, and dates as int64 seconds since 1970.
    """

    def __init__(self, encoder: TableEncoder, output: str, prefix: str) -> None:
        """`prefix` starts the name of every intermediate value.

        No column name may start with it.
        """
        self._prefix = prefix
        self._onnx, self._dialect = require("onnx"), encoder.dialect
        self._types = self._onnx.TensorProto
        self.inputs, self.nodes, self.constants = list[Any](), list[Any](), list[Any]()
        kinds = {
            "number": (self._types.DOUBLE, self._number),
            "date": (self._types.INT64, self._date),
            "category": (self._types.STRING, self._category),
        }
        blocks = []
        for name, column in encoder.columns.items():
            kind, encode = kinds[column["type"]]
            self.inputs.append(self._onnx.helper.make_tensor_value_info(name, kind, ["rows"]))
            encoded, is_missing = encode(self._node("Unsqueeze", name, np.array([1])), column)
            if column["flags_missing"]:
                encoded.append(is_missing)
            blocks += [self._node("Cast", block, to=self._types.FLOAT) for block in encoded]
        self.nodes.append(self._onnx.helper.make_node("Concat", blocks, [output], axis=1))

    def _node(self, operator: str, *given: Any, **attributes: Any) -> str:
        """Adds a node and returns its output's name. Inputs that are not names become constants."""
        names = []
        for each in given:
            names.append(each if isinstance(each, str) else f"{self._prefix}c{len(self.constants)}")
            if not isinstance(each, str):
                self.constants.append(self._onnx.numpy_helper.from_array(np.array(each), names[-1]))
        output = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def _standardised(self, values: str, column: dict[str, Any]) -> str:
        scaled = self._node("Div", self._node("Sub", values, column["mean"]), column["spread"])
        return self._node("Clip", scaled, -FARTHEST, FARTHEST)

    def _zero_where(self, is_missing: str, blocks: list[str]) -> tuple[list[str], str]:
        singles = (self._node("Cast", each, to=self._types.FLOAT) for each in blocks)
        return [
            self._node("Where", is_missing, np.float32(0), each) for each in singles
        ], is_missing

    def _number(self, values: str, column: dict[str, Any]) -> tuple[list[str], str]:
        is_missing = self._node("IsNaN", values)
        for sentinel in self._dialect.missing_numbers:
            is_missing = self._node("Or", is_missing, self._node("Equal", values, sentinel))
        return self._zero_where(is_missing, [self._standardised(values, column)])

    def _date(self, seconds: str, column: dict[str, Any]) -> tuple[list[str], str]:
        is_missing = self._node("Equal", seconds, np.datetime64("NaT", "s").astype(np.int64))
        days = self._node(
            "Div", self._node("Cast", seconds, to=self._types.DOUBLE), float(SECONDS_IN_A_DAY)
        )
        # Older runtimes have no cosine for doubles, so a shifted sine stands in. The operations are
        # in the encoder's order, because a decision tree may split on a sine's rounding error.
        turns = self._node("Mul", days, math.tau)
        waves = [
            self._node("Sin", self._node("Add", self._node("Div", turns, float(cycle)), phase))
            for cycle in DAYS_IN_CYCLES
            for phase in (0.0, math.pi / 2)
        ]
        return self._zero_where(is_missing, [self._standardised(days, column), *waves])

    def _matches(self, cells: str, pattern: str) -> str:
        return self._node("RegexFullMatch", cells, pattern=pattern)

    def _category(self, cells: str, column: dict[str, Any]) -> tuple[list[str], str]:
        known, dialect = column["categories"], self._dialect
        meant = dict(zip(TRUTHS, positions_in(known, TRUTHS, -1), strict=True))
        is_missing = self._matches(
            cells, pattern_of(sorted(dialect.missing_labels), exact=False, may_end_in_dots=False)
        )
        has_numbers = not dialect.as_typed and any(number_of(key) is not None for key in known)
        numbers = self._as_numbers(cells) if has_numbers else None
        blocks = []
        for place, key in enumerate(known):
            keys = [key, *(truth for truth in TRUTHS if meant[truth] == place)]
            if dialect.as_typed:
                blocks.append(self._matches(cells, "|".join(map(literal, keys))))
                continue
            exact = dialect.exact_labels
            block = self._matches(cells, pattern_of(keys, exact=exact, may_end_in_dots=not exact))
            if (number := number_of(key)) is not None:
                block = self._node("Or", block, self._node("Equal", numbers, number))
            blocks.append(block)
        return blocks, is_missing

    def _as_numbers(self, cells: str) -> str:
        """Parses strings as numbers, so that `1e3` matches category 1000. Non-numbers give NaN."""
        is_number = self._matches(cells, NUMBER[self._dialect.exact_labels])
        texts = self._node("Where", is_number, cells, np.array("nan", object))
        return self._node("Cast", texts, to=self._types.DOUBLE)
