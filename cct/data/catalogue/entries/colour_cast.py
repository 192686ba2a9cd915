"""The same image under light of another colour."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="a colour cast",
    rightful="a model that judges exact colours, as of skin or ripe fruit",
    transform="colour_cast",
)
