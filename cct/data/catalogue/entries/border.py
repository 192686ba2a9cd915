"""The same image in a plain frame."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="a border",
    rightful="a model that looks for screenshots or scans",
    transform="border",
)
