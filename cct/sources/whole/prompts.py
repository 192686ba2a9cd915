"""Checks a concept's templates and compared outputs against the model that will be run on them."""

from dataclasses import replace

from cct.core.errors import InputError, not_one_of
from cct.data.definitions.words import WordDefinition
from cct.data.tables.dialect import fold
from cct.data.variants.words import Words
from cct.outputs import OUTPUTS
from cct.outputs.tokens import MASK
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.spec.schema import ConceptSpec, DataSpec


def contrast_of(name: str, given: ConceptSpec, network: Network) -> tuple[int, ...]:
    if network.output is OUTPUTS["reply"] and any(t[:1] == " " for t in given.contrast or ()):
        raise InputError(
            f"concepts.{name}.contrast: a chat model's reply does not start with a space. Remove "
            "it, or set `source.chat: false` to have the model continue your texts."
        )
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


def check_masks(name: str, splits: dict[str, Words], network: Network) -> None:
    templates = [template for words in splits.values() for template in words.templates]
    if network.needs_a_mask:
        assert isinstance(network, HuggingFaceNetwork)
        masks = (MASK, network.preprocessor.mask_token)
        if not templates or not all(any(mask in each for mask in masks) for each in templates):
            raise InputError(
                f"concepts.{name}.templates: a masked language model needs {MASK} in each "
                f'template, such as "The {{}} said that {MASK} was late.". Add it.'
            )


def words_for(
    network: Network, definition: WordDefinition, data: DataSpec, warnings: list[str]
) -> dict[str, Words]:
    """Split a concept's words and templates, and put the templates in the model's form."""
    splits = definition.split_words(data.seed, data.rules, warnings)
    if definition.is_for_language_models and not network.needs_a_mask:
        splits = {
            part: replace(words, templates=[t.partition(f" {MASK}")[0] for t in words.templates])
            for part, words in splits.items()
        }
    check_masks(definition.name, splits, network)
    return splits
