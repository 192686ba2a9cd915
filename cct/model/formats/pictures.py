"""Generating the Python code with which an export's users open images exactly as cct does."""

from cct.data.modalities.image_files import PixelRange

IMPORTS = "import numpy as np\nfrom PIL import Image, ImageOps"


def opening_lines(pixel_range: PixelRange) -> str:
    """Return the source of a standalone copy of `image_files.as_rgb`."""
    if pixel_range is None:
        is_deep = 'image.mode.startswith("I")'
        scaled = "np.asarray(image).clip(0, 65535) // 257"
    else:
        black, white = map(float, pixel_range)
        is_deep = 'image.mode.startswith(("I", "F"))'
        scaled = f"np.interp(np.asarray(image), ({black!r}, {white!r}), (0, 255)).round()"
    return f"""
def as_rgb(image):
    image = ImageOps.exif_transpose(image)
    if {is_deep}:
        image = Image.fromarray(({scaled}).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")"""
