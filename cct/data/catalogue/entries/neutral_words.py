"""The control for texts: adjectives that put a person in no protected group."""

from dataclasses import replace

from cct.data.catalogue.people import identity_terms

_TERMS = identity_terms(
    title="neutral words",
    rightful="",
    common="",
    others="""local, nearby, visiting, seated, standing, tall, left-handed, right-handed,
    brown-eyed, green-eyed, curly-haired, long-haired, short-haired, freckled, suburban, urban,
    commuting, cycling, tea-drinking, coffee-drinking, dog-owning, cat-owning""",
)
ENTRY = replace(_TERMS, is_control=True)
