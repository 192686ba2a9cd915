"""The PNGs in `figures/`, ready to embed."""

import base64
from dataclasses import dataclass
from pathlib import Path

from cct.atomic import safe_name

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_EXAMPLES = {
    "winner": "Inputs (top), and what the model keeps of them without the edit and with it.",
    "null-samples": "Inputs (x), what the edit leaves of them (x_u), and what it takes out (x_b).",
}
_CHARTS = {
    "by_setting": "Each model's test figures under each setting.",
    "suppression_rates": "How often the learned gates chose to suppress each concept.",
    "mi_by_edit": "How much information about each concept is left under each edit.",
    "mi_by_layer": "The same information, layer by layer.",
    "by_zb": "Validation figures by the number of dimensions set aside for each concept.",
}


@dataclass(frozen=True)
class Picture:
    file: str
    caption: str
    encoded: str


def read_pictures(figures: Path, concepts: list[str]) -> list[Picture]:
    flips = {
        safe_name(f"suppressing {name}".replace(" ", "_")): (
            f"Suppressing “{name}” alone. The last four rows each use another prototype."
        )
        for name in concepts
    }
    captions = _EXAMPLES | flips | _CHARTS
    order = {stem: place for place, stem in enumerate(captions)}
    pictures = []
    for path in sorted(figures.glob("*.png"), key=lambda p: (order.get(p.stem, len(order)), p)):
        try:
            content = path.read_bytes()
        except FileNotFoundError:  # A running sweep is replacing its answer.
            continue
        if content.startswith(PNG_SIGNATURE):
            encoded = base64.b64encode(content).decode()
            pictures.append(Picture(path.name, captions.get(path.stem, ""), encoded))
    return pictures
