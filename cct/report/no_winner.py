"""Sentences on why a sweep has no winner."""

from typing import Any

from cct.core.errors import listing
from cct.spec.schema import Bound


def only_by_collapsing(summary: dict[str, Any]) -> str:
    """Explain that some trials met the constraints only by predicting nearly a constant."""
    trials = summary.get("collapsed")
    if not trials:
        return ""
    is_rare = "accuracy" in summary["objectives"]
    fix = "Make `balanced_accuracy` the objective, or loosen" if is_rare else "Loosen"
    return (
        f"The constraints were met only by predicting nearly one value for every row "
        f"({listing(trials, 3)}). {fix} the constraints."
    )


def breaches(summary: dict[str, Any], near: dict[str, Any]) -> str:
    """Say by which values a model breaks the constraints."""
    figures = []
    for name in near["broken"]:
        on_validation, on_own_rows = near["validation"][name], near.get("own_rows", {}).get(name)
        if on_own_rows is None or Bound(**summary["constraints"][name]).excess(on_validation) > 0:
            figures.append(f"{name} is {on_validation:.3g} on validation")
        else:
            figures.append(f"{name} is {on_own_rows:.3g} on the model's own rows")
    return listing(figures)
