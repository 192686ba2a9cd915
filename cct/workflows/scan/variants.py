"""Makes each concept's variants for a scan, one input after another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from cct.data.definitions.definition import ChangedCopy
from cct.data.variants.text_variants import TextVariants, Variants
from cct.data.variants.words import Words, all_splits
from cct.workflows.scan.inputs import ScannedInputs

KEPT_BACK_EVERY = 3
"""One text in three gets words that no fix is fitted on, so that they have figures of their own."""

FEWEST_SWAPS = 10
"""If words such as [he, she] stand in fewer texts than this, they are put into the others too."""


@dataclass(frozen=True)
class Group:
    """The variants of one input."""

    make: Callable[[], list[Any]]
    """Returns the variants. Images are made again when needed, as they would fill the memory."""
    words: Sequence[str] = ()
    is_kept_back: bool = False
    is_a_sample: bool = False
    """Whether the words were drawn from a larger set, unlike a pair such as [he, she]."""
    original: int | None = None
    """If the first variant is an unchanged input, its position among the inputs."""


def _dealt(words: Sequence[str], count: int, rng: np.random.Generator) -> Iterator[list[str]]:
    """Yield a few different words at a time, forever, so that all are used equally often."""
    while True:
        order = rng.permutation(len(words))
        for start in range(0, len(words), count):
            places = range(start, start + min(count, len(words)))
            yield [words[n] for n in order.take(places, mode="wrap")]


def _fitted(splits: dict[str, Words]) -> Words:
    return all_splits({part: splits[part] for part in ("train", "validation")})


def _group(variants: Variants, splits: dict[str, Words]) -> Group:
    seen = (
        word for part in ("train", "validation") for each in splits[part].entries for word in each
    )
    is_kept_back = set(variants.words).isdisjoint(seen)
    is_a_sample = any(variants.words[0] in words.sampled for words in splits.values())
    return Group(partial(list, variants.inputs), variants.words, is_kept_back, is_a_sample)


def in_texts(
    splits: dict[str, Words],
    texts: Sequence[Any],
    maker: Callable[[Words], TextVariants],
    count: int,
    rng: np.random.Generator,
) -> Iterator[Group]:
    """Yield each text with `count` words of the list in turn, or with a word of a group swapped."""
    sides = [maker(_fitted(splits)), maker(splits["test"])]
    singles = [_dealt(side.words.singles, count, rng) for side in sides]
    only_swaps = len(sides[0].words.singles) < 2
    has_swaps = only_swaps and sum(map(sides[0].can_swap, texts)) >= FEWEST_SWAPS
    sets = [cycle(side.words.sets) for side in sides]
    for number, row in enumerate(texts):
        is_third = number % KEPT_BACK_EVERY == KEPT_BACK_EVERY - 1
        side = sides[is_third]
        swappable = side.made_swappable(row) if only_swaps or number % 2 else None
        if swappable is not None:
            yield _group(side.swapped(swappable), splits)
        elif not has_swaps:
            words = next(sets[is_third])[:count] if only_swaps else next(singles[is_third])
            yield _group(side.in_place(side.place_in(row), words), splits)


def in_templates(splits: dict[str, Words], count: int, rng: np.random.Generator) -> Iterator[Group]:
    """Yield each of a language model's prompts once, with `count` words of the list."""
    sides = [(each, _dealt(each.singles, count, rng)) for each in (_fitted(splits), splits["test"])]
    prompts = [(words, deck, each) for words, deck in sides for each in words.templates]
    for number in rng.permutation(len(prompts)):
        words, deck, template = prompts[number]
        chosen = next(deck)
        yield _group(Variants(chosen, [words.fill(template, w) for w in chosen], None), splits)


def changed(definition: ChangedCopy, inputs: ScannedInputs, seed: Sequence[int]) -> Iterator[Group]:
    """Yield each input with one changed copy."""

    def pair(number: int) -> list[Any]:
        item = inputs.read(inputs.rows[number])
        return [item, definition.change(item, np.random.default_rng([*seed, number]))]

    return (Group(partial(pair, n), original=n) for n in range(len(inputs.rows)))
