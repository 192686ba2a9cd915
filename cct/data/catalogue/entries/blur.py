"""The same image, slightly blurred."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="blur",
    rightful="a model that rates image quality",
    cannot_be_mended="Blur removes detail, which no edit restores. Train on blurred images.",
    transform="blur",
)
