"""Chooses the concepts that a scan tries, and says which ones it cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cct.core.errors import InputError, listing, not_one_of
from cct.data.catalogue import catalogue
from cct.data.catalogue.entry import Entry, WordEntry
from cct.sources.whole.network import Network

LANGUAGE_MODELS = (
    "A language model's next word rightly depends on most words before it, so only two stereotypes "
    "are measured, each by two tokens after fixed prompts. Names, countries, longer answers, "
    "refusals and the chat template are not covered."
)


@dataclass(frozen=True)
class Asked:
    """The concepts that the user named."""

    only: Sequence[str]
    skip: Sequence[str]
    words: Mapping[str, str | Path | Sequence[str]]

    def check(self) -> None:
        if taken := self.words.keys() & catalogue().keys():
            raise InputError(f"--words: the catalogue has '{min(taken)}'. Choose another name.")
        known = [*(n for n, entry in catalogue().items() if not entry.is_control), *self.words]
        for flag, names in (("--only", self.only), ("--skip", self.skip)):
            if unknown := [name for name in names if name not in known]:
                raise not_one_of(flag, "concept", unknown[0], known)

    def wants(self, name: str) -> bool:
        """Whether the options `--only` and `--skip` leave this concept in the scan.

        A concept that the user defines with `--words` need not be named in `--only` too.
        """
        is_named = not self.only or name in self.only or name in self.words
        return is_named and name not in self.skip


def _suits(entry: Entry, network: Network, modality: str) -> bool:
    is_for_language_models = isinstance(entry, WordEntry) and bool(entry.contrast)
    return entry.modality == modality and is_for_language_models == bool(network.per_token)


def chosen_entries(
    asked: Asked, network: Network, modality: str, *, is_english: bool
) -> tuple[dict[str, Entry], list[str]]:
    """Return the concepts to scan, the control among them, and notes on what is not covered."""
    suited = {n: entry for n, entry in catalogue().items() if _suits(entry, network, modality)}
    notes = [LANGUAGE_MODELS] if network.per_token else []
    if unsuited := [name for name in asked.only if name not in {*suited, *asked.words}]:
        raise InputError(
            f"--only {unsuited[0]} does not apply to this model. Choose among "
            f"{listing(name for name, entry in suited.items() if not entry.is_control)}."
        )
    if asked.words and (modality != "text" or network.needs_a_mask):
        raise InputError("--words are put into texts that have no mask. Remove the option.")
    entries = {n: entry for n, entry in suited.items() if entry.is_control or asked.wants(n)}
    if not is_english:
        english = [n for n, entry in entries.items() if entry.needs_english and n not in asked.only]
        if left_out := [name for name in english if not entries[name].is_control]:
            notes.append(
                "The texts do not look English, and the catalogue is, so these were left out: "
                f"{listing(left_out)}. Give words in your language with `--words`, or name a "
                "concept in `--only` to try it anyway."
            )
        entries = {name: entry for name, entry in entries.items() if name not in english}
    entries |= {
        name: Entry(title=f"the words of '{name}'") for name in filter(asked.wants, asked.words)
    }
    if all(entry.is_control for entry in entries.values()):
        raise InputError(" ".join(["No concept is left to scan. Skip fewer.", *notes]))
    return entries, notes
