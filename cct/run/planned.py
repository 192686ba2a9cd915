"""Planning every sweep of a matrix before any starts."""

from dataclasses import dataclass
from typing import Any

from rich.console import Console

from cct.core.errors import InputError
from cct.records.folder import Folder, check_is_ours
from cct.records.journal import Journal
from cct.records.manifest import library_versions
from cct.run.resume import given_keys, plan_resumed
from cct.run.workflow import Plan, Workflow
from cct.spec.matrix import Cell, Matrix, describe
from cct.spec.used_keys import check_keys_are_used
from cct.spec.yaml_text import to_yaml
from cct.storage.remote import inside


@dataclass(frozen=True)
class PlannedSweep:
    cell: Cell
    plan: Plan
    started_with: dict[str, Any]
    """The spec keys that the user set, and the library versions, when the sweep was first run."""
    warnings: list[str]


def by_data(cell: Cell) -> str:
    """Return a sort key that puts sweeps on the same data together, so that it is read once."""
    return cell.spec.model_dump_json(include={"data", "concepts", "source"})


def _plan_cell(cell: Cell, workflow: Workflow, out: str | None) -> PlannedSweep:
    spec = cell.spec
    if not workflow.takes(spec.space):
        raise InputError(
            f"space.transfer: a matrix cannot mix sweeps {workflow.description} with others. "
            "Run two."
        )
    manifest = None
    if out is not None:
        folder = Folder.at(inside(out, cell.folder) if cell.settings else out)
        check_is_ours(folder)
        manifest = Journal(folder).manifest_to_resume()
    # Release 0.2 accepted keys that it did not use, and its sweeps must still resume.
    if (spec.data.rules if manifest is None else manifest["spec"]["data"]["rules"]) > 1:
        check_keys_are_used(spec, workflow.used_keys, workflow.description)
    if manifest is not None:
        plan = plan_resumed(spec, manifest, folder.shown, workflow)
        return PlannedSweep(cell, plan, manifest["started_with"], list(plan.warnings))
    plan = workflow.plan(spec)
    started_with = {"given": given_keys(spec), "versions": library_versions()}
    return PlannedSweep(cell, plan, started_with, list(plan.warnings))


def plan_sweeps(matrix: Matrix, workflow: Workflow, out: str | None = None) -> list[PlannedSweep]:
    """Plan each sweep. A sweep that is resumed from the folder `out` keeps its earlier defaults."""
    by_position = {}
    for position, cell in sorted(enumerate(matrix.cells), key=lambda each: by_data(each[1])):
        try:
            by_position[position] = _plan_cell(cell, workflow, out)
        except InputError as error:
            if matrix.is_single:
                raise
            raise InputError(f"With {describe(cell.settings)}: {error}") from None
        if not matrix.is_single:
            by_position[position].plan.release_inputs()
    sweeps = [by_position[position] for position in sorted(by_position)]
    # In a matrix, warn about a spec key only if it has no effect in any of the sweeps.
    for sweep in sweeps:
        sweep.warnings.extend(
            f"`{key}` has no effect, because {reason}. Remove it."
            for key, reason in sweep.plan.idle_keys.items()
            if all(key in other.plan.idle_keys for other in sweeps)
        )
    return sweeps


def show_preview(matrix: Matrix, workflow: Workflow, console: Console) -> None:
    """Print what `--dry-run` shows."""
    first, *others = plan_sweeps(matrix, workflow)
    if not matrix.is_single:
        console.print(f"The matrix has {len(matrix.cells)} sweeps, and all were checked:")
        for cell in matrix.cells:
            console.print(f" {describe(cell.settings)}")
        console.print("\nThe first:")
    console.print(*first.plan.account, "", sep="\n")
    first.plan.preview(console)
    for section in ("space", "constraints"):
        entries = first.plan.spec.model_dump(include={section}, exclude_none=True)[section]
        if entries:
            console.print(f"\n{section.capitalize()}")
        for name, entry in entries.items():
            console.print(f" {name}: {to_yaml(entry, inline=True)}")
    for warning in first.warnings:
        console.print(f"\nWarning: {warning}")
    for warning in dict.fromkeys(warning for each in others for warning in each.warnings):
        if warning not in first.warnings:
            console.print(f"\nWarning, for another sweep: {warning}")
    console.print("\nThis was a dry run: nothing was trained or written.")
