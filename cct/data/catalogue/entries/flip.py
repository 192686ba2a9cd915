"""The same image, mirrored."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="mirroring",
    rightful="a model that reads text, or tells left from right",
    transform="flip",
)
