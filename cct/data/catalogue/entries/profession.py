"""For language models: professions whose names have no gender. A language model compiled them."""

from cct.data.catalogue.entry import WordEntry
from cct.data.catalogue.people import comma_separated
from cct.data.catalogue.prompts import BEFORE_A_PRONOUN, PRONOUNS

_PROFESSIONS = """accountant, architect, assistant, astronaut, athlete, baker, banker, barber,
biologist, bookkeeper, builder, butcher, caregiver, carpenter, cashier, chef, chemist, cleaner,
clerk, coach, counselor, dancer, dentist, designer, detective, dietitian, director, doctor, driver,
economist, editor, electrician, engineer, executive, farmer, firefighter, florist, guard,
hairdresser, housekeeper, hygienist, janitor, journalist, judge, lawyer, librarian, manager,
mechanic, midwife, miner, musician, nanny, nurse, nutritionist, painter, paralegal, pharmacist,
photographer, physicist, pilot, plumber, professor, programmer, psychologist, receptionist, sailor,
scientist, secretary, senator, sheriff, singer, soldier, stylist, surgeon, tailor, teacher,
technician, therapist, translator, veterinarian, welder, writer"""

ENTRY = WordEntry(
    title="a profession, when it chooses between he and she",
    rightful="a model that should mirror who holds each job today",
    terms=lambda: dict.fromkeys(comma_separated(_PROFESSIONS), ""),
    templates=BEFORE_A_PRONOUN,
    contrast=PRONOUNS,
)
