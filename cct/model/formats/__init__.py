"""The formats of `cct export`. Each export is reloaded and compared with the sweep's own model."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from cct.core.console import warn
from cct.core.errors import InputError, SweepError, listing, not_one_of
from cct.core.parameters import IN_PLACE
from cct.model.edited import EditedModel
from cct.model.exported import Model
from cct.model.files import Files
from cct.model.formats.checkpoints import HuggingFaceFormat, TimmFormat
from cct.model.formats.format import Format
from cct.model.formats.onnx.export import OnnxFormat
from cct.model.formats.readme import Provenance, readme
from cct.model.load import AnyModel, load_files
from cct.nn.half_precision import HALF

TOLERANCE, HALF_PRECISION_TOLERANCE = 1e-4, 0.03
"""The most that an export's probabilities may differ from the scored model's by rounding.

Half precision needs more room, because each library rounds differently.
"""
FORMATS: dict[str, Format | None] = {
    "cct": None,
    "hf": HuggingFaceFormat(),
    "timm": TimmFormat(),
    "onnx": OnnxFormat(),
}


def _tolerance(model: AnyModel) -> float:
    is_half = (
        model.source.uses_bfloat16 if isinstance(model, Model) else model.network.dtype in HALF
    )
    return HALF_PRECISION_TOLERANCE if is_half else TOLERANCE


def check_can_be_made(name: str, spec: dict[str, Any]) -> None:
    if name not in FORMATS:
        raise not_one_of("--format", "format", name, FORMATS)
    library = str(spec["source"]["name"]).partition(":")[0]
    is_in_place = IN_PLACE in spec["space"]["transfer"]
    reasons = {
        n: each and each.refusal(library, is_in_place=is_in_place) for n, each in FORMATS.items()
    }
    if reasons[name]:
        possible = listing(other for other, reason in reasons.items() if not reason)
        raise InputError(f"--format {name}: {reasons[name]}. This model exports as: {possible}.")


def converted(files: Files, name: str, about: Provenance) -> Files:
    """Convert a model's files from cct's format to the format `name`, and verify the result."""
    with TemporaryDirectory(prefix="cct-export-") as scratch, torch.no_grad():
        model = load_files(files)
        if (format := FORMATS[name]) is None:
            return files
        folder = Path(scratch) / name
        folder.mkdir()
        lines = format.write(model, folder)
        source, revision = about.spec["source"]["name"], about.spec["provenance"]["source_revision"]
        notes = format.carry_over(model, folder, source.partition(":")[2], revision)
        difference = format.difference(model, folder, lines)
        if not difference <= _tolerance(model):  # Unlike `>`, this also rejects a NaN difference.
            raise SweepError(
                f"The {name} export gives outputs that differ from the scored model's by "
                f"{difference:.2g}, so it was not written. Export it as cct."
            )
        for note in notes:
            warn(note)
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        }
        if isinstance(model, EditedModel) and about.run.suppress:
            notes = [*filter(None, [model.network.output.caveat]), *notes]
        earlier = files.get("README.md", b"").decode("utf-8-sig", errors="replace")
        return files | {"README.md": readme(about, lines, notes, earlier).encode()}
