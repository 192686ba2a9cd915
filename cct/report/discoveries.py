"""The discovered concepts' examples, ready to embed."""

from pathlib import Path
from typing import Any

from cct.records.journal import read_versioned
from cct.report.pictures import read_pictures
from cct.results import DISCOVERED_FORMAT, DISCOVERED_INDEX


def read_discoveries(folder: Path) -> dict[str, Any]:
    if not (folder / DISCOVERED_INDEX).exists():
        return {}
    concepts = read_versioned(folder / DISCOVERED_INDEX, DISCOVERED_FORMAT)["concepts"]
    encoded = {picture.file: picture.encoded for picture in read_pictures(folder, [])}
    return {
        name: each | {"encoded": encoded.get(each["picture"])} for name, each in concepts.items()
    }
