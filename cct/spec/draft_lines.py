"""Formatting the commented YAML lines that `cct init` prints."""

from collections.abc import Iterable
from typing import Any

from cct.core.errors import InputError
from cct.spec.yaml_text import to_yaml


def line(key: str, value: Any, comment: str = "", indent: str = "  ") -> str:
    entry = f"{indent}{to_yaml(key, inline=True)}: {to_yaml(value, inline=True)}"
    return f"{entry:<34}  # {one_line(comment)}" if comment else entry


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def check_only_data(overrides: Iterable[str]) -> None:
    for key in overrides:
        if not key.startswith("data."):
            raise InputError(
                f"--set {key}: `cct init` takes only keys that start with `data.`. Set others in "
                "the spec."
            )
