"""What `--dry-run` shows."""

import numpy as np
from rich.console import Console
from rich.table import Table

from cct.core.errors import listing
from cct.core.labels import MISSING
from cct.data.checks import group_sizes, possible_codes
from cct.workflows.new_head.planning.problem import MOST_SCREENED_IN, Problem

MOST_GROUPS_IN_A_TABLE = 144
"""A table of more than 12 by 12 groups would not fit a terminal, so it is summarised."""


def _splits(problem: Problem) -> Table:
    table = Table(
        "split",
        "rows",
        "independent",
        "with a target",
        title="Splits",
        title_justify="left",
        box=None,
    )
    for name, split in problem.dataset.splits.items():
        counts = (
            len(split.labels),
            len(np.unique(split.labels.units)),
            (split.labels.target != MISSING).sum(),
        )
        table.add_row(name, *(f"{count:,}" for count in counts))
    if (rows := problem.dataset.source_rows) is not None:
        table.add_row("source", f"{len(rows.row_hashes):,}")
    return table


def _groups(problem: Problem, split: str, console: Console) -> None:
    schema = problem.dataset.schema.only(problem.spec.concepts)
    every = group_sizes(problem.dataset.splits[split].labels, schema)
    for concept, sizes in zip(schema.concepts, every.values(), strict=True):
        console.print(f"\nGroups of {concept.name} ({concept.role}) in {split}")
        if sizes.size > MOST_GROUPS_IN_A_TABLE:
            console.print(f" {sizes.size:,} groups of {sizes.min():,} to {sizes.max():,} rows")
            continue
        table = Table("", *map(str, schema.classes), box=None)
        for value, row in zip(concept.values, sizes.T, strict=True):
            table.add_row(str(value), *(f"{count:,}" for count in row))
        console.print(table)


def show_problem(problem: Problem, console: Console) -> None:
    spec, search = problem.spec, problem.spec.search
    console.print(_splits(problem))
    for split in ("train", "validation"):
        _groups(problem, split, console)
    console.print()
    for kind in ("number", "date", "category", "identifier"):
        names = [n for n, each in problem.dataset.codebook.input_columns.items() if each == kind]
        if names:
            console.print(f"Inputs read as {kind}: {listing(names, 100)}")
    if codes := possible_codes(problem.dataset):
        console.print(
            f"If any of these hold codes, list them in data.categorical: {listing(codes)}"
        )
    console.print(f"Source: {spec.source.name}")
    console.print(
        f"Layers: {listing(f'{layer} ({width} wide)' for layer, width in problem.widths.items())}"
    )
    console.print(f"Objectives: {listing(spec.objectives or ())}")
    if spec.discover is not None:
        console.print(f"\nTo be discovered: {listing(spec.discover.places())}")
    if search.screening:
        console.print(f"\nThe screen will pass at most {MOST_SCREENED_IN} concepts to the search.")
    console.print("\nFits ahead")
    for layer, method, count in problem.space.fits():
        console.print(f" {method} at {layer}: at most {min(count, search.trials)}")
    console.print(
        f" target models: at most {search.trials} in the search, and "
        f"{search.baseline_trials or search.trials} "
        f"for each baseline ({listing(search.baselines or ())})"
    )
    if search.race:
        console.print(" It is a race: each stops sooner if it has converged or is beaten.")
    if search.reruns:
        console.print(
            f" reruns: {search.finalists} finalists on {search.reruns} fresh seeds, suppressor "
            "included"
        )
