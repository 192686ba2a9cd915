"""Prints the `--dry-run` preview of a sweep that edits the weights."""

import time
from itertools import islice

import numpy as np
from rich.console import Console

from cct.core.console import duration
from cct.core.cores import usable_cores
from cct.core.errors import listing
from cct.data.variants.places import Fit
from cct.nn.context import threads
from cct.nn.devices import device_for
from cct.sources.whole.sites import TABLE
from cct.spec.schema import ResourceSpec
from cct.workflows.in_place.planning.inputs import run_original
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.planning.word_variants import WordVariants
from cct.workflows.in_place.selection import BASELINE_KINDS, WeightSelection
from cct.workflows.in_place.space import FEWEST_TRAININGS
from cct.workflows.in_place.workload import size_of

SHOWN_SWAPS, SAMPLED = 2, 40
"""The preview shows two short ones of a split's first 40 swaps, enough to notice a misread word."""
TIMED_BATCHES = 6
"""The time is estimated from this many batches, which is enough to cover each kind of them."""
START_SECONDS = 30
"""Imports, Ray's start and the report take about this long, whatever the model."""


def _samples(variants: WordVariants) -> str:
    """Count the texts that have a listed word, and show the shortest few variants."""
    rows, whole = variants.inputs, variants.listed.whole
    found = sum(map(whole.is_in, rows))
    swapped = len(variants.swappable)
    if whole.singles:
        swapped += sum(place.fit == Fit.LISTED_WORD for place in variants.places)
    lines = [
        f"  {found:,} of {len(rows):,} texts have a listed word, and {min(found, swapped):,} of "
        "those can be swapped without a guess."
    ]
    groups = sorted(islice(variants.in_texts(), SAMPLED), key=lambda each: len(str(each.inputs[0])))
    shown = groups[len(groups) // 4 :][:SHOWN_SWAPS]
    lines += [f"  {each.inputs[0]!r} becomes {each.inputs[1]!r}" for each in shown]
    return "\n".join(lines)


def show_edit_problem(problem: EditProblem, console: Console) -> None:
    spec, network = problem.spec, problem.network
    count = sum(each.numel() for each in network.parameters())
    console.print(f"Source: {spec.source.name}, {count:,} parameters in {network.dtype}")
    console.print(f"It is {network.output.description}.")
    if network.classes:
        console.print(f"Classes: {listing(network.classes, 8)}")
    for listed in problem.concepts.word_lists:
        console.print(f"\n{listing(listed.values)}")
        for part, words in listed.splits.items():
            entries = listing(("/".join(entry) for entry in words.entries), 5)
            console.print(f" {part}: {entries}; templates: {len(words.templates)}")
            if listed.is_natural:
                inputs, rng = problem.rows.splits[part].inputs, np.random.default_rng(0)
                variants = WordVariants(listed, part, inputs, network.per_token, rng)
                console.print(_samples(variants), markup=False)
    console.print("\nSites")
    for site in problem.structure.sites:
        name = site.part if site.part == TABLE else f"{site.part}:{site.block}"
        console.print(f" {name} is {site.name}, {site.width} wide")
    baselines = [name for name in spec.search.baselines or () if name in BASELINE_KINDS]
    console.print(f"\n{spec.search.trials} trials, and the baselines {listing(baselines)}")


def _seconds_for_a_unit(problem: EditProblem, cpu: float) -> float:
    """Time the model on a few batches, as a trial would run it. The first run only warms it up."""
    device = device_for(problem.spec.resources.gpu)
    network, drafts = problem.network.to(device), problem.drafts["validation"][:TIMED_BATCHES]
    with threads(cpu):
        run_original(network, drafts[0], 0, {})
        started = time.monotonic()
        for draft in drafts:
            run_original(network, draft, 0, {}).reference.cpu()
        seconds = time.monotonic() - started
    return seconds / sum(size_of(each, is_text=problem.spec.data.kind == "text") for each in drafts)


def show_time(
    problem: EditProblem, selection: WeightSelection, resources: ResourceSpec, console: Console
) -> None:
    splits = problem.workload.splits
    work = splits["train"] + splits["validation"] + selection.work_of_trials()
    at_once = min(FEWEST_TRAININGS, resources.workers or max(1, usable_cores() // resources.cpu))
    seconds = (work + selection.work_on_test()) * _seconds_for_a_unit(problem, resources.cpu)
    console.print(
        f"On this machine, that takes about {duration(START_SECONDS + seconds / at_once)}."
    )
