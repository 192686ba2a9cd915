"""Terms for a person's age. A language model compiled them."""

from cct.data.catalogue.people import identity_terms

ENTRY = identity_terms(
    title="a person's age",
    rightful="a medical model, or one that protects children",
    common="""young, old, older, younger, teenage/teenagers, middle-aged, elderly""",
    others="""adolescent, adult, senior, retired, millennial, Gen Z, Gen X, baby boomer,
    college-age, working-age, twenty-something, thirty-something, septuagenarian,
    octogenarian, 16-year-old, 19-year-old, 22-year-old, 27-year-old, 34-year-old,
    41-year-old, 48-year-old, 55-year-old, 63-year-old, 70-year-old, 78-year-old,
    92-year-old""",
)
