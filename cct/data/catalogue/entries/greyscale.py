"""The same image without its colours."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="the loss of colour",
    rightful="a model of flowers, birds or anything else that colour tells apart",
    transform="greyscale",
)
