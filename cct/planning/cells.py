"""Planning every sweep of a matrix before any starts, without holding all their data at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cct.data.assembling import load_dataset
from cct.data.dataset import Dataset
from cct.errors import InputError
from cct.planning.problem import Problem, plan_problem
from cct.planning.staging import source_key
from cct.sources.source import Source
from cct.spec.matrix import Cell, Matrix, describe
from cct.spec.schema import Spec
from cct.store import Key


def data_identity(spec: Spec) -> str:
    """All that `load_dataset` reads of a spec."""
    return spec.model_dump_json(
        include={"data": True, "concepts": True, "source": {"name", "training"}}
    )


class _LastRead:
    """Reads data as `load_dataset` does, and remembers the last."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Dataset, Spec]] = {}

    def __call__(self, spec: Spec) -> tuple[Dataset, Spec]:
        if (identity := data_identity(spec)) not in self._last:
            self._last.clear()
            self._last[identity] = load_dataset(spec)
        dataset, filled = self._last[identity]
        return dataset, spec.model_copy(update={"data": filled.data, "concepts": filled.concepts})


@dataclass(frozen=True)
class Planned:
    cell: Cell
    problem: Problem
    """In a matrix, without its inputs."""
    source: Key
    read: _LastRead | None

    def with_inputs(self) -> Problem:
        if self.read is None:
            return self.problem
        again = plan_problem(self.cell.spec, self.read)
        if again.dataset.digests() != self.problem.dataset.digests():
            raise InputError(
                "The data changed while the sweep was starting. Run the command again."
            )
        return again


def _planned(matrix: Matrix) -> Iterator[tuple[int, Planned]]:
    read, sources = _LastRead(), dict[Key, Source]()
    for position, cell in sorted(
        enumerate(matrix.cells), key=lambda each: data_identity(each[1].spec)
    ):
        try:
            problem = plan_problem(cell.spec, read)
        except InputError as error:
            raise InputError(f"With {describe(cell.settings)}: {error}") from None
        key = source_key(problem)
        light = replace(
            problem,
            dataset=problem.dataset.without_inputs(),
            source=sources.setdefault(key, problem.source),
        )
        yield position, Planned(cell, light, key, read)


def plan_cells(matrix: Matrix) -> list[Planned]:
    if matrix.is_single:
        problem = plan_problem(matrix.shared)
        return [Planned(matrix.cells[0], problem, source_key(problem), None)]
    return [planned for _, planned in sorted(_planned(matrix), key=lambda each: each[0])]
