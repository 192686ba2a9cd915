"""The control for images: the same image, moved by a few pixels."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="a shift by a few pixels",
    is_control=True,
    transform="shift",
)
