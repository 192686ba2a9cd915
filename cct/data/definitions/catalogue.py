"""Concepts that a spec takes from the catalogue, as in `{catalogue: country}`."""

from typing import Any

import numpy as np

from cct.data.catalogue import entry_named
from cct.data.catalogue.entry import Entry, ImageChange, TextChange, WordEntry
from cct.data.definitions.definition import ChangedCopy, Definition
from cct.data.definitions.transform import TransformDefinition
from cct.data.definitions.words import WordDefinition
from cct.data.variants.places import texts_of
from cct.data.variants.transforms import chinese_fonts
from cct.data.variants.words import Words
from cct.spec.schema import ConceptSpec


def _entry(name: str, given: ConceptSpec) -> Any:
    return entry_named(str(given.catalogue), f"concepts.{name}.catalogue")


class CatalogueWords(WordDefinition):
    def __init__(self, name: str, given: ConceptSpec) -> None:
        self._entry: WordEntry = _entry(name, given)
        self.is_for_language_models = bool(self._entry.contrast)
        contrast = given.contrast or list(self._entry.contrast) or None
        super().__init__(name, given.model_copy(update={"contrast": contrast}))

    def split_words(self, seed: int, rules: int, warnings: list[str]) -> dict[str, Words]:
        """Return the catalogue's own splits. No seed changes which words are kept back."""
        return self._entry.splits()


class CatalogueTextChange(ChangedCopy):
    modality = "text"

    def __init__(self, name: str, given: ConceptSpec) -> None:
        super().__init__(name, given)
        self._entry: TextChange = _entry(name, given)

    def change(self, item: Any, rng: np.random.Generator) -> Any:
        """Change a text, or the second text of a pair."""
        *first, last = texts_of(item)
        changed = self._entry.change(last, rng)
        return (*first, changed) if first else changed


class CatalogueTransform(TransformDefinition):
    def __init__(self, name: str, given: ConceptSpec) -> None:
        from matplotlib.font_manager import findfont

        transform = _entry(name, given).transform
        # Without a Chinese font, the watermark is written in Latin letters.
        font = findfont("DejaVu Sans") if transform == "watermark" and not chinese_fonts() else None
        super().__init__(name, given.model_copy(update={"transform": transform, "font": font}))


class FromTheCatalogue(Definition):
    @classmethod
    def chosen_for(cls, name: str, given: ConceptSpec) -> type[Definition]:
        kinds: dict[type[Entry], type[Definition]] = {
            WordEntry: CatalogueWords,
            TextChange: CatalogueTextChange,
            ImageChange: CatalogueTransform,
        }
        return kinds[type(_entry(name, given))]
