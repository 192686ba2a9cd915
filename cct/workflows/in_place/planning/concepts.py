"""A spec's concepts, with their words, templates and transforms read, checked and split."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cct.core.errors import InputError, not_one_of
from cct.data.definitions import definition_of
from cct.data.definitions.definition import ChangedCopy
from cct.data.definitions.words import WordDefinition
from cct.data.ordinary import OrdinaryRows
from cct.data.tables.dialect import fold
from cct.data.variants.scored_words import Values, read_scored_words
from cct.data.variants.words import Words, read_templates
from cct.metrics.comparison import ComparedConcept
from cct.outputs.tokens import MASK
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.spec.schema import ConceptSpec, Spec


@dataclass(frozen=True)
class WordList:
    """A word list, split into train, validation and test, which defines one or more concepts."""

    splits: dict[str, Words]
    values: dict[str, dict[str, Values]]
    """Maps a concept and a word to the word's scores: first for that concept, then for the others.

    A plain word list, as opposed to a table of scored words, has no scores.
    """


@dataclass
class Concepts:
    described: dict[str, ComparedConcept] = field(default_factory=dict)
    word_lists: list[WordList] = field(default_factory=list)
    copies: dict[str, ChangedCopy] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def identity(self) -> str:
        words = [
            (each.splits, {n: [v.tolist() for v in own.values()] for n, own in each.values.items()})
            for each in self.word_lists
        ]
        copies = [each.identity for each in self.copies.values()]
        return repr([words, copies, [(c.name, c.key) for c in self.described.values()]])


def _contrast(name: str, given: ConceptSpec, network: Network) -> tuple[int, ...]:
    outputs = []
    for text in given.contrast or ():
        if isinstance(network, HuggingFaceNetwork) and network.per_token:
            if (found := network.token_of(text)) is None:
                raise InputError(
                    f"concepts.{name}.contrast: {text!r} is not one of the model's tokens. Name "
                    'single tokens. Inside a sentence most start with a space, as " he" does.'
                )
        elif (found := network.class_names().get(fold(text))) is None:
            raise not_one_of(f"concepts.{name}.contrast", "class", text, network.classes)
        outputs.append(found)
    if len(set(outputs)) < len(outputs):
        raise InputError(f"concepts.{name}.contrast names one output twice. Remove one.")
    return tuple(outputs)


def _check_usable(
    name: str, splits: dict[str, Words], rows: OrdinaryRows, network: Network
) -> None:
    templates = [template for words in splits.values() for template in words.templates]
    if network.needs_a_mask:
        assert isinstance(network, HuggingFaceNetwork)
        masks = (MASK, network.preprocessor.mask_token)
        if not templates or not all(any(mask in each for mask in masks) for each in templates):
            raise InputError(
                f"concepts.{name}.templates: a masked language model needs {MASK} in each "
                f'template, such as "The {{}} said that {MASK} was late.". Add it.'
            )
    if not templates:
        for part, words in splits.items():
            texts = (row if isinstance(row, str) else row[0] for row in rows.splits[part].inputs)
            if not any(map(words.can_swap, texts)):
                raise InputError(
                    f"concepts.{name}: none of the {part} split's words can be swapped in its "
                    "texts, and there are no templates. Add `templates`, such as "
                    '["She comes from {}."].'
                )


def _read_table(
    spec: Spec, path: Path, rows: OrdinaryRows, network: Network, found: Concepts
) -> None:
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
    _check_usable(first, splits, rows, network)
    contrasts = {name: _contrast(name, each, network) for name, each in sharing.items()}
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
    found.word_lists.append(WordList(splits, by_word))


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
            _read_table(spec, Path(str(given.words)), rows, network, found)
            continue
        found.described[name] = ComparedConcept(
            name=name,
            role=given.role,
            key=given.defined_by,
            definition=type(definition),
            width=values[name].shape[1] if name in values else 0,
            contrast=_contrast(name, given, network),
        )
        if isinstance(definition, WordDefinition):
            splits = definition.split_words(spec.data.seed, spec.data.rules, found.warnings)
            _check_usable(name, splits, rows, network)
            found.word_lists.append(WordList(splits, {name: {}}))
        elif network.needs_a_mask:
            raise InputError(
                f"concepts.{name}: a masked language model answers at a mask, so its concepts "
                "need `words` and `templates`."
            )
        elif isinstance(definition, ChangedCopy):
            found.copies[name] = definition
        else:
            _check_rows(name, rows)
    found.described = {name: found.described[name] for name in spec.concepts}
    return found
