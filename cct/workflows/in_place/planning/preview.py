"""What `--dry-run` shows of a sweep in place."""

from rich.console import Console

from cct.core.errors import listing
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.selection import BASELINE_KINDS


def show_edit_problem(problem: EditProblem, console: Console) -> None:
    spec, network = problem.spec, problem.network
    count = sum(each.numel() for each in network.parameters())
    console.print(f"Source: {spec.source.name}, {count:,} parameters in {network.dtype}")
    console.print(f"Classes: {listing(network.classes, 8) or 'none; it is a language model'}")
    for listed in problem.concepts.word_lists:
        console.print(f"\n{listing(listed.values)}")
        for part, words in listed.splits.items():
            entries = listing(("/".join(entry) for entry in words.entries), 5)
            console.print(f" {part}: {entries}; templates: {len(words.templates)}")
    console.print("\nSites")
    for site in problem.structure.sites:
        console.print(f" {site.part}:{site.block} is {site.name}, {site.width} wide")
    baselines = [name for name in spec.search.baselines or () if name in BASELINE_KINDS]
    console.print(f"\n{spec.search.trials} trials, and the baselines {listing(baselines)}")
