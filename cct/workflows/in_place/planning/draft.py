"""Writes the commented spec that `cct init --source` prints, for editing a model's weights."""

from pathlib import Path
from typing import Any

from cct.core.errors import InputError, listing
from cct.data.variants.word_files import SLOT
from cct.spec.draft_lines import check_only_data, line, one_line
from cct.spec.loader import load_spec
from cct.workflows.in_place.planning.problem import plan_in_place


def _concepts(
    columns: list[str], words: Path | None, templates: list[str], transform: str | None
) -> dict[str, dict[str, Any]]:
    concepts: dict[str, dict[str, Any]] = {name: {"role": "suppress"} for name in columns}
    if templates and words is None:
        raise InputError("--template goes with --words. Name a file with one word on each line.")
    if words is not None:
        is_file = len(templates) == 1 and SLOT not in templates[0] and Path(templates[0]).is_file()
        given = {"templates": templates[0] if is_file else templates} if templates else {}
        concepts[words.stem] = {"role": "suppress", "words": str(words), **given}
    if transform is not None:
        concepts[transform.rpartition(":")[2]] = {"role": "suppress", "transform": transform}
    if not concepts:
        raise InputError("--source needs a concept. Give --words, --transform or --concept.")
    return concepts


def draft_in_place(
    path: Path,
    source: str,
    *,
    target: str | None,
    columns: list[str],
    words: Path | None,
    templates: list[str],
    transform: str | None,
    overrides: dict[str, Any],
) -> str:
    """Return a commented spec. The model is opened and the spec checked, so that it will run."""
    check_only_data(overrides)
    concepts = _concepts(columns, words, templates, transform)
    data: dict[str, Any] = {"path": str(path)} | ({} if target is None else {"target": target})
    if source.startswith("python:") and (words or transform):
        data["kind"] = "text" if words else "images"
    spec = {"source": source, "data": data, "concepts": concepts, "space": {"transfer": "in_place"}}
    problem = plan_in_place(load_spec(spec, overrides))
    planned, layout = problem.spec, problem.rows.layout
    given = planned.data.model_dump(mode="json", include={key.split(".")[1] for key in overrides})
    data = {
        "kind": planned.data.kind,
        **data,
        "input": layout.inputs if layout.pair else layout.input,
    }
    comments = {
        "path": "ordinary inputs, on which the model should stay as it is",
        "target": f"optional; the model's classes are {listing(problem.network.classes, 4)}",
    }
    drift, kept = problem.network.output.drift_meaning, planned.constraints.get("meaning_kept")
    lines = [
        "# Save this as spec.yaml, and run `cct sweep spec.yaml`. Add --dry-run for a preview.",
        f"# {problem.account()}",
        *(f"# Warning: {one_line(warning)}" for warning in problem.warnings),
        line("source", source, indent=""),
        "data:",
        *(line(key, value, comments.get(key, "")) for key, value in (data | given).items()),
        "",
        "concepts:",
        *(line(name, concept) for name, concept in concepts.items()),
        "",
        "space:",
        line("transfer", "in_place", "keep the whole model, with its own head"),
        line("layer", planned.space["layer"], "the bands of blocks to try"),
        "",
        "# The least sensitive model wins, among those within these bounds.",
        "constraints:",
        line("drift", {"max": planned.constraints["drift"].max}, f"the {drift} from the original"),
        *([line("meaning_kept", {"min": kept.min}, "of other words' effect")] if kept else []),
        "",
        "search:",
        line("trials", planned.search.trials, "raise it, and run again, to go on"),
    ]
    return "\n".join(lines) + "\n"
