"""The interface of a format that opens without cct."""

from pathlib import Path
from typing import Any


class Format:
    def refusal(self, library: str, *, is_in_place: bool) -> str | None:
        """Why a sweep's models cannot be written in this format."""
        raise NotImplementedError

    def write(self, model: Any, folder: Path) -> str:
        """Returns the lines of Python that serve the folder."""
        raise NotImplementedError

    def carry_over(self, model: Any, folder: Path, name: str, revision: str | None) -> list[str]:
        """Adds the other files of the source `name`. Returns sentences on what is left out."""
        return []

    def difference(self, model: Any, folder: Path, lines: str) -> float:
        """How far what `lines` load is from the model's probabilities, on sample inputs."""
        raise NotImplementedError


def run_lines(lines: str, folder: Path) -> dict[str, Any]:
    """The names that an export's own instructions define. They hold no text of a user's."""
    names: dict[str, Any] = {"PATH": str(folder)}
    exec(lines, names)
    return names
