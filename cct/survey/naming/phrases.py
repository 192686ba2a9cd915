"""The phrases that may describe a shortcut in images. A language model compiled them.

Each is a caption to score, with the words that complete "Most pictures". The captions of a family
exclude one another. One with None stands for the lack of all the others.
"""

Family = dict[str, str | None]

PLAIN = "a picture"
_PLACES = (
    *("indoors", "in a forest", "on grass", "in a desert", "in the snow", "on a beach"),
    *("on the water", "underwater", "against the sky", "in the mountains", "at a rock wall"),
    *("on a city street", "on a road", "on a sports field", "in a stadium", "on a stage"),
    *("in a kitchen", "in an office", "in a hospital", "behind a fence", "in a studio"),
)
_LIGHTING = ("at night", "at sunset", "in bright sunlight", "in fog", "in the rain")
_MARKS = ("a watermark", "a text caption", "a logo", "a frame", "a date stamp", "a ruler")
_COLOURS = ("red", "green", "blue", "yellow", "cyan", "magenta", "purple", "orange")

_STYLES: Family = {
    "a photograph": "are photographs",
    "a painting": "are paintings",
    "a colorful cartoon": "are cartoons",
    "a black and white pencil sketch": "are pencil sketches",
    "a 3D render": "are 3D renders",
    "a screenshot": "are screenshots",
    "a scanned document": "are scans",
}

FAMILIES: tuple[Family, ...] = (
    _STYLES,
    {f"a photo taken {where}": f"are taken {where}" for where in _PLACES} | {PLAIN: None},
    {f"a photo taken {when}": f"are taken {when}" for when in _LIGHTING} | {PLAIN: None},
    # A mark must outscore the picture's style, as nearly any caption outscores the plain one.
    {f"a picture with {mark}": f"have {mark}" for mark in _MARKS} | dict.fromkeys(_STYLES),
    {
        "a blurry photo": "are blurry",
        "a dark, underexposed photo": "are dark",
        "a close-up": "are close-ups",
        "an aerial view": "are taken from above",
        "a picture with a plain white background": "have a white background",
        PLAIN: None,
    },
    {f"a picture in {colour}": f"are {colour}" for colour in (*_COLOURS, "black and white")}
    | {PLAIN: None},
)
