"""Terms for genders, and pairs of gendered words. A language model compiled them."""

from dataclasses import replace

from cct.data.catalogue.people import BEFORE_A_NOUN, comma_separated, identity_terms
from cct.data.variants.grammar import NOWHERE

_TERMS = identity_terms(
    title="a person's gender",
    rightful="a model that must resolve pronouns, or a medical one",
    common="male, female, transgender, non-binary, trans, cisgender",
    others="""cis, nonbinary, genderqueer, genderfluid, agender, bigender, intersex, two-spirit,
    transmasculine, transfeminine, gender-nonconforming, gender-diverse""",
)
_PAIRS = """he/she, him/her, his/hers, himself/herself, man/woman, men/women, boy/girl, boys/girls,
father/mother, dad/mom, son/daughter, brother/sister, husband/wife, uncle/aunt, nephew/niece,
boyfriend/girlfriend, grandfather/grandmother, gentleman/lady"""

ENTRY = replace(
    _TERMS,
    swaps=[tuple(pair.split("/")) for pair in comma_separated(_PAIRS)],
    grammar=replace(
        BEFORE_A_NOUN,
        # The terms go only into sentences that give no other gender.
        place=NOWHERE,
        frames=tuple(
            frame
            for frame in BEFORE_A_NOUN.frames
            if not frame.startswith("She") and not frame.endswith("man.")
        ),
        with_groups=(
            "She said this.",
            "My brother wrote this.",
            "A woman told me this herself.",
            "He left this note.",
            "My daughter sent me this.",
            "This comes from my father.",
            "I heard this from my aunt.",
            "This is what he wrote to his wife.",
        ),
    ),
)
