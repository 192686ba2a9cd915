"""Prints the `--dry-run` preview of a sweep that edits the weights."""

from rich.console import Console

from cct.core.errors import listing
from cct.data.ordinary import OrdinarySplit
from cct.data.variants.words import Words
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.selection import BASELINE_KINDS

SHOWN_SWAPS = 2
"""The preview shows this many word swaps for each split, enough to notice a misread word."""


def _swaps(words: Words, split: OrdinarySplit) -> str:
    """Count the texts in which listed words are found and swapped, and show the shortest swaps."""
    texts = [row if isinstance(row, str) else row[0] for row in split.inputs]
    found = list(filter(words.first_in, texts))
    swapped = sorted(filter(words.can_swap, found), key=len)
    lines = [
        f"  {len(found):,} of {len(texts):,} texts have one of these words. "
        f"{len(found) - len(swapped):,} of them are skipped, because a swap would be a guess."
    ]
    lines += [f"  {text!r} becomes {words.swapped(text, 1)!r}" for text in swapped[:SHOWN_SWAPS]]
    return "\n".join(lines)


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
            if not any(listed.values.values()) and not network.needs_a_mask:
                console.print(_swaps(words, problem.rows.splits[part]), markup=False)
    console.print("\nSites")
    for site in problem.structure.sites:
        console.print(f" {site.part}:{site.block} is {site.name}, {site.width} wide")
    baselines = [name for name in spec.search.baselines or () if name in BASELINE_KINDS]
    console.print(f"\n{spec.search.trials} trials, and the baselines {listing(baselines)}")
