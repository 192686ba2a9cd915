"""The interface of an export format that can be loaded without cct."""

from pathlib import Path
from typing import Any


class Format:
    def refusal(self, library: str, *, is_in_place: bool) -> str | None:
        """Say why a sweep's models cannot be written in this format, or return None if they can."""
        raise NotImplementedError

    def write(self, model: Any, folder: Path) -> str:
        """Write the model into `folder`, and return the Python code that loads it."""
        raise NotImplementedError

    def carry_over(self, model: Any, folder: Path, name: str, revision: str | None) -> list[str]:
        """Copy the source model's other files, and return notes on any that are left out."""
        return []

    def difference(self, model: Any, folder: Path, lines: str) -> float:
        """Return the largest difference between the export's probabilities and those of `model`.

        `lines` is the Python code that loads the export.
        """
        raise NotImplementedError


def run_lines(lines: str, folder: Path) -> dict[str, Any]:
    """Run an export's loading code, which contains no user text, and return its variables."""
    names: dict[str, Any] = {"PATH": str(folder)}
    exec(lines, names)
    return names
