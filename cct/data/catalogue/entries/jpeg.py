"""The same image, strongly compressed."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="JPEG compression",
    rightful="a model that rates image quality",
    transform="jpeg",
)
