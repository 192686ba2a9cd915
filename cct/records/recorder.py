"""Writing each finished trial to the journal, the table of trials and TensorBoard."""

import time
from collections.abc import Iterable

import pyarrow as pa

from cct.records.board import Board, Point
from cct.records.folder import TRIALS, Folder
from cct.records.journal import Journal
from cct.records.record import Record
from cct.records.trial_table import parquet_bytes, to_table

TABLE_SECONDS = 3.0
"""Each update rewrites the whole table of trials, so updates are at least this far apart."""


class Recorder:
    def __init__(self, folder: Folder, columns: pa.Schema, records: list[Record]) -> None:
        self.folder = folder
        self._journal = Journal(folder)
        self._board = Board(folder)
        self._table = to_table(records, columns)
        self._waiting: list[Record] = []
        self._write_table()

    def add(self, record: Record, curves: Iterable[Point]) -> None:
        self._journal.add(record)
        self._waiting.append(record)
        self._board.add_trial(record, curves)

    def refresh(self, *, at_once: bool = False) -> None:
        if self._waiting and (at_once or time.monotonic() - self._written >= TABLE_SECONDS):
            self._write_table()

    def _write_table(self) -> None:
        joined = pa.concat_tables([self._table, to_table(self._waiting, self._table.schema)])
        self._table, self._waiting = joined.combine_chunks(), []
        self.folder.write(TRIALS, parquet_bytes(self._table.sort_by("trial_id")))
        self._written = time.monotonic()
