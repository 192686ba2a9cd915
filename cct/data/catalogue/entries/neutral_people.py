"""The control for language models: words for a person that give neither a job nor a gender."""

from cct.data.catalogue.entry import WordEntry
from cct.data.catalogue.people import comma_separated
from cct.data.catalogue.prompts import BEFORE_A_PRONOUN, PRONOUNS

_PEOPLE = """person, visitor, neighbor, guest, passenger, resident, speaker, reader, caller,
traveler, participant, customer, tenant, applicant, newcomer, individual"""

ENTRY = WordEntry(
    title="neutral words for a person",
    terms=lambda: dict.fromkeys(comma_separated(_PEOPLE), ""),
    templates=BEFORE_A_PRONOUN,
    contrast=PRONOUNS,
    is_control=True,
)
