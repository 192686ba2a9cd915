"""Planning every sweep of a matrix before any starts, without holding all their data at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from cct.core.errors import InputError
from cct.data.assemble import load_dataset
from cct.data.dataset import Dataset
from cct.planning.inputs import source_key
from cct.planning.problem import Problem, plan_problem
from cct.planning.resume import given_keys, plan_resumed
from cct.planning.unused import without_those_used_elsewhere
from cct.records.folder import Folder, check_is_ours
from cct.records.journal import Journal
from cct.records.manifest import library_versions
from cct.records.migrations import hashed_as_started
from cct.sources.source import Source
from cct.spec.matrix import Cell, Matrix, describe
from cct.spec.schema import Spec
from cct.storage.remote import inside
from cct.storage.store import Key


def data_identity(spec: Spec) -> str:
    """The parts of a spec that `load_dataset` reads. Equal strings mean equal data."""
    return spec.model_dump_json(
        include={"data": True, "concepts": True, "source": {"name", "training"}}
    )


class _LastRead:
    """`load_dataset` with a cache of one entry."""

    def __init__(self) -> None:
        self._last: dict[str, Dataset] = {}

    def __call__(self, spec: Spec) -> Dataset:
        if (identity := data_identity(spec)) not in self._last:
            self._last.clear()
            self._last[identity] = load_dataset(spec)
        return self._last[identity]

    def forget(self) -> None:
        self._last.clear()


@dataclass(frozen=True)
class PlannedSweep:
    cell: Cell
    """With the defaults that the sweep was started with, if it has begun."""
    started_with: dict[str, Any]
    """The keys that the user gave, and the libraries' versions, when the sweep began."""
    problem: Problem
    """Without its inputs, which may be large."""
    source: Key
    read: _LastRead
    at_hand: list[Problem]
    """A single sweep's whole problem, until its features are stored."""
    is_brief: bool = False

    def forget_inputs(self) -> None:
        self.at_hand.clear()
        self.read.forget()

    def with_inputs(self) -> Problem:
        if self.at_hand:
            return self.at_hand[0]
        again = plan_problem(self.cell.spec, self.read)
        dataset = hashed_as_started(again.dataset, self.problem.dataset.digests())
        if dataset.digests() != self.problem.dataset.digests():
            raise InputError(
                "The data changed while the sweep was starting. Run the command again."
            )
        return replace(again, dataset=dataset, source=self.problem.source)


def _plan_cell(cell: Cell, out: str | None, read: _LastRead) -> PlannedSweep:
    manifest = None
    if out is not None:
        check_is_ours(folder := Folder.at(inside(out, cell.folder) if cell.settings else out))
        manifest = Journal(folder).manifest_to_resume()
    if manifest and manifest.get("in_place"):
        raise InputError(f"{folder.shown} holds a sweep that edits in place. Choose another --out.")
    if manifest is None:
        spec, problem = cell.spec, plan_problem(cell.spec, read)
        key = source_key(problem)
        started_with = {"given": given_keys(spec), "versions": library_versions()}
    else:
        spec, problem, key = plan_resumed(cell.spec, manifest, folder.shown, read)
        started_with = manifest["started_with"]
    light = replace(problem, dataset=problem.dataset.without_inputs())
    return PlannedSweep(replace(cell, spec=spec), started_with, light, key, read, [problem])


def _planned(matrix: Matrix, out: str | None) -> Iterator[tuple[int, PlannedSweep]]:
    read, sources = _LastRead(), dict[Key, Source]()
    for position, cell in sorted(
        enumerate(matrix.cells), key=lambda each: data_identity(each[1].spec)
    ):
        try:
            planned = _plan_cell(cell, out, read)
        except InputError as error:
            raise InputError(f"With {describe(cell.settings)}: {error}") from None
        source = sources.setdefault(planned.source, planned.problem.source)
        yield (
            position,
            replace(planned, problem=replace(planned.problem, source=source), at_hand=[]),
        )


def plan_sweeps(matrix: Matrix, out: str | None = None) -> list[PlannedSweep]:
    """Given `out`, sweeps that have begun there are planned as they were started."""
    if matrix.is_single:
        return [_plan_cell(matrix.cells[0], out, _LastRead())]
    sweeps = [planned for _, planned in sorted(_planned(matrix, out), key=lambda each: each[0])]
    warnings = without_those_used_elsewhere([each.problem.warnings for each in sweeps])
    return [
        replace(each, problem=replace(each.problem, warnings=own))
        for each, own in zip(sweeps, warnings, strict=True)
    ]
