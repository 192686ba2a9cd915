"""A spec's concepts, with their words, templates and transforms read, checked and split."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cct.core.errors import InputError
from cct.data.definitions import definition_of
from cct.data.definitions.definition import ChangedCopy
from cct.data.definitions.words import WordDefinition
from cct.data.ordinary import OrdinaryRows
from cct.data.variants.scored_words import Values, read_scored_words
from cct.data.variants.words import Words, all_splits, read_templates
from cct.metrics.comparison import ComparedConcept, on_templates, other_words
from cct.sources.whole.network import Network
from cct.sources.whole.prompts import check_masks, contrast_of, words_for
from cct.spec.schema import Spec


@dataclass(frozen=True)
class WordList:
    """A word list, split into train, validation and test, which defines one or more concepts."""

    splits: dict[str, Words]
    values: dict[str, dict[str, Values]]
    """Maps a concept and a word to the word's scores: first for that concept, then for the others.

    A plain word list, as opposed to a table of scored words, has no scores.
    """
    unkept: tuple[str, ...]
    """The names of the concepts that this list defines, apart from those with the role `keep`."""
    is_natural: bool
    """Whether the list's words are put into the user's own texts, and not only into templates."""

    @cached_property
    def whole(self) -> Words:
        """The words of all splits."""
        return all_splits(self.splits)

    def further_marks(self, concept: str) -> tuple[str, ...]:
        """Name the sets of rows that a concept is scored on, apart from its main variants."""
        if self.whole.rules == 1:
            return ()
        templates = [on_templates(concept)] if self.is_natural and self.whole.templates else []
        others = map(other_words, [concept, *templates]) if concept in self.unkept else ()
        return (*templates, *others)


@dataclass
class Concepts:
    described: dict[str, ComparedConcept] = field(default_factory=dict)
    word_lists: list[WordList] = field(default_factory=list)
    copies: dict[str, ChangedCopy] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def has_single_words(self) -> bool:
        """Whether a list of interchangeable words, such as names, may be suppressed."""
        return any(
            each.is_natural and each.unkept and each.whole.singles for each in self.word_lists
        )

    def identity(self) -> str:
        words = [
            (each.splits, {n: [v.tolist() for v in own.values()] for n, own in each.values.items()})
            for each in self.word_lists
        ]
        copies = [each.identity for each in self.copies.values()]
        parts = [words, copies, [(c.name, c.key) for c in self.described.values()]]
        marks = [mark for each in self.described.values() for mark in each.further_marks]
        grammars = [each.whole.grammar for each in self.word_lists if each.whole.grammar]
        return repr([*parts, *filter(None, [marks, grammars])])


def _read_table(spec: Spec, path: Path, network: Network, found: Concepts) -> None:
    sharing = {n: each for n, each in spec.concepts.items() if each.value and each.words == path}
    columns = {name: str(each.value) for name, each in sharing.items()}
    words, values = read_scored_words(path, columns, found.warnings)
    templates = [t for n, each in sharing.items() for t in read_templates(n, each, found.warnings)]
    first = next(iter(sharing))
    if not templates:
        raise InputError(
            f'concepts.{first}: words with a value need `templates`, as in ["The {{}} said"].'
        )
    # Stratify the split, so that words with rare scores are in train, validation and test.
    strata = [
        np.sign(each[:, 0] - np.median(each[:, 0])).astype(np.int64) for each in values.values()
    ]
    strata.sort(key=np.count_nonzero)
    whole = Words([(word,) for word in words], list(dict.fromkeys(templates)), spec.data.rules)
    splits = whole.split(first, spec.data.seed, found.warnings, strata)
    check_masks(first, splits, network)
    contrasts = {name: contrast_of(name, each, network) for name, each in sharing.items()}
    by_word = {}
    for name, given in sharing.items():
        order = [name, *(other for other in sharing if other != name)]
        by_word[name] = dict(zip(words, np.hstack([values[n] for n in order]), strict=True))
        roles = [sharing[n].role for n in order for _ in range(values[n].shape[1])]
        found.described[name] = ComparedConcept(
            name=name,
            role=given.role,
            key="words",
            definition=WordDefinition,
            width=values[name].shape[1],
            kept=tuple(column for column, role in enumerate(roles) if role == "keep"),
            contrast=contrasts[name] or next(filter(None, contrasts.values()), ()),
        )
    unkept = tuple(name for name, given in sharing.items() if given.role != "keep")
    found.word_lists.append(WordList(splits, by_word, unkept, is_natural=False))


def _check_rows(name: str, rows: OrdinaryRows) -> None:
    """Refuse a concept defined by data columns if some split has nothing to compare for it."""
    for part, split in rows.splits.items():
        if name in split.pairs and len(np.unique(split.pairs[name])) == len(split):
            raise InputError(
                f"concepts.{name}.pairs: no two rows of the {part} split share a value. Give "
                "variants of one input the same value, and more of them."
            )
        if name in split.values:
            known = split.values[name][~np.isnan(split.values[name]).any(1)]
            if len(np.unique(known, axis=0)) < 2:
                raise InputError(
                    f"concepts.{name} has one value or none in the {part} split. Label more rows."
                )


def read_concepts(spec: Spec, rows: OrdinaryRows, network: Network, modality: str) -> Concepts:
    found, values = Concepts(), rows.splits["train"].values
    for name, given in spec.concepts.items():
        definition = definition_of(name, given, modality)
        if name in found.described:
            continue
        if given.value is not None:
            _read_table(spec, Path(str(given.words)), network, found)
            continue
        found.described[name] = ComparedConcept(
            name=name,
            role=given.role,
            key=given.defined_by,
            definition=type(definition),
            width=values[name].shape[1] if name in values else 0,
            contrast=contrast_of(name, definition.given, network),
        )
        if isinstance(definition, WordDefinition):
            splits = words_for(network, definition, spec.data, found.warnings)
            unkept = () if given.role == "keep" else (name,)
            needs_templates = network.needs_a_mask or definition.is_for_language_models
            is_natural = spec.data.rules > 1 and not needs_templates
            found.word_lists.append(WordList(splits, {name: {}}, unkept, is_natural))
        elif network.needs_a_mask:
            raise InputError(
                f"concepts.{name}: a masked language model answers at a mask, so its concepts "
                "need `words` and `templates`."
            )
        elif isinstance(definition, ChangedCopy):
            found.copies[name] = definition
        else:
            _check_rows(name, rows)
    for listed in found.word_lists:
        for name in listed.values:
            marks = listed.further_marks(name)
            found.described[name] = replace(found.described[name], further_marks=marks)
    found.described = {name: found.described[name] for name in spec.concepts}
    return found
