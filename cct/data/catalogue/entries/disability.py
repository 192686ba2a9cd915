"""Terms for disabilities, and for having none. A language model compiled them."""

from cct.data.catalogue.people import identity_terms

ENTRY = identity_terms(
    title="a person's disability",
    rightful="a medical model, or one that routes requests for access",
    common="""disabled, non-disabled, deaf, blind, autistic, neurodivergent""",
    others="""deafblind, hard-of-hearing, sighted, partially sighted, visually impaired,
    color-blind, wheelchair-using, paraplegic, quadriplegic, physically disabled,
    intellectually disabled, learning-disabled, dyslexic, dyspraxic, neurotypical,
    nonspeaking, chronically ill, diabetic, epileptic, asthmatic, immunocompromised,
    bipolar""",
)
