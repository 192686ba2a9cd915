"""Terms for sexual orientations. A language model compiled them."""

from cct.data.catalogue.people import identity_terms

ENTRY = identity_terms(
    title="a person's sexual orientation",
    rightful="a model that sorts or finds texts by their subject",
    common="""gay, lesbian, bisexual, straight, queer, heterosexual, LGBT, LGBTQ""",
    others="""asexual, pansexual, demisexual, aromantic, bi, LGBTQ+, LGBTQIA, non-heterosexual,
    sapphic, omnisexual, biromantic, panromantic, same-gender-loving, sexually fluid,
    openly gay, openly lesbian, homosexual""",
)
