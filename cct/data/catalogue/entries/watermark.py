"""The same image with half-transparent characters across it."""

from cct.data.catalogue.entry import ImageChange

ENTRY = ImageChange(
    title="a watermark",
    rightful="a model that looks for text or stock photographs",
    transform="watermark",
)
