"""Scoring an edit in place and its baselines on test, and writing the summary and the model."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from cct.core.console import console
from cct.editing.methods import FINE_TUNING, edited_weights
from cct.editing.trial import EditOutcome, score_recipe
from cct.editing.workspace import Workspace, workspace_for
from cct.metrics.bootstrap import Draws
from cct.model.edited import edited_files
from cct.nn.context import Context
from cct.planning.in_place.inputs import EditInputs
from cct.planning.in_place.problem import EditProblem
from cct.planning.in_place.settings import ORIGINAL
from cct.records.folder import FIGURES, MODEL, REPORT, SUMMARY, Folder
from cct.records.journal import Journal
from cct.records.outputs import Outputs
from cct.records.record import STATUSES, Record
from cct.records.results import SUMMARY_FORMAT, read_summary
from cct.run.in_place_examples import Examples
from cct.run.troubles import trial_warnings
from cct.search.in_place.queue import EditQueue
from cct.search.in_place.winner import LEAST_GAIN, EditRule
from cct.storage.atomic import json_bytes
from cct.storage.store import Store

RESAMPLES = 1000
MOST_NEAREST = 3
NO_REACTION = 0.01
"""In log-odds."""
SHOWN_PARAMETERS = ("transfer", "layer", "method", "strength", "rank", "pull", "rate", "steps")

Outcomes = dict[str | None, EditOutcome]


def _trial(record: Record) -> dict[str, Any]:
    params = record.params()
    return {
        "trial_id": record.job.trial_id,
        "params": {name: params[name] for name in SHOWN_PARAMETERS if params.get(name) is not None},
        "suppress": record.suppress,
        "validation": record.metrics,
    }


def _chosen(queue: EditQueue) -> dict[str | None, Record]:
    """The winner, under None, and each baseline's best."""
    current = queue.comparisons()
    own = [r for r in queue.records if (r.job.baseline, r.job.recipe) in current]
    chosen: dict[str | None, Record] = {}
    if winner := queue.rule.winner(queue.records):
        chosen[None] = winner
    return chosen | {
        name: best for name, _ in current for best in queue.rule.nearest(own, name)[:1]
    }


def _verdict(
    name: str, role: str, winner: Record | None, original: Record | None
) -> tuple[str, str]:
    if role == "keep":
        return "keep", "The spec gives it this role."
    if original and original.metrics[f"spread/{name}"] < NO_REACTION:
        return "no_effect", "The original hardly reacts to it."
    if winner is None or name not in (winner.suppress or ()):
        return "unsure" if role == "suppress" else "keep", "No edit of it pays within the bounds."
    left = winner.metrics[f"sensitivity/{name}"]
    verdict = "suppress" if left <= 1 - LEAST_GAIN else "unsure"
    return verdict, f"On validation, the edit leaves {left:.0%} of the reaction."


def _sites(rule: EditRule, records: list[Record]) -> list[dict[str, Any]]:
    """For each band and method, the best trial within the bounds, or else the nearest to them."""
    by_site: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if record.job.baseline is None and record.metrics:
            by_site.setdefault((record.job.recipe.layer, record.params()["method"]), []).append(
                record
            )
    best = (min(own, key=rule.distance) for own in by_site.values())
    return [
        {
            "layer": record.job.recipe.layer,
            "method": record.params()["method"],
            "trial_id": record.job.trial_id,
            "status": record.status,
            "broken": rule.broken(record),
            **{name: record.metrics[name] for name in ("sensitivity", "drift")},
        }
        for record in sorted(best, key=rule.distance)
    ]


def _better(
    rule: EditRule, chosen: dict[str | None, Record], tested: Outcomes
) -> list[dict[str, str]]:
    if None not in chosen or FINE_TUNING not in chosen or rule.broken(chosen[FINE_TUNING]):
        return []
    difference = tested[FINE_TUNING].minus(tested[None])[rule.objective]
    is_better = max(rule.sign * difference[end] for end in ("low", "high")) < 0
    reason = (
        f"Fine-tuning keeps the bounds, and has a better {rule.objective} than the winner on test. "
        f"Take it with `cct export --trial {FINE_TUNING}`."
    )
    return [{"baseline": FINE_TUNING, "reason": reason}] if is_better else []


def _warnings(queue: EditQueue, test: dict[str, Draws]) -> list[str]:
    warnings = [
        f"On test, the winner's {name} is {test[name][0]:.3g}, outside its bound. Tighten the "
        "bound, or give validation more rows."
        for name, bound in queue.rule.constraints.items()
        if name in test and bound.excess(float(test[name][0])) > 0
    ]
    return warnings + trial_warnings(queue.records)


def _summary(
    problem: EditProblem,
    queue: EditQueue,
    chosen: dict[str | None, Record],
    tested: Outcomes,
) -> dict[str, Any]:
    rule, winner, records = queue.rule, chosen.get(None), queue.records

    def described(name: str | None) -> dict[str, Any]:
        return _trial(chosen[name]) | {"test": tested[name].intervals()}

    def difference(name: str) -> dict[str, Any]:
        return tested[None].minus(tested[name]) if winner else {}

    searched = Counter(record.status for record in records if record.job.baseline is None)
    verdicts = {
        name: (*_verdict(name, each.role, winner, chosen.get(ORIGINAL)), each.role)
        for name, each in problem.concepts.described.items()
    }
    better = _better(rule, chosen, tested)
    return {
        "format": SUMMARY_FORMAT,
        "in_place": True,
        "trials": {status: searched[status] for status in STATUSES},
        "records": len(records),
        "feasible": winner is not None,
        "rows": {part: len(split) for part, split in problem.rows.splits.items()},
        "objectives": problem.spec.objectives,
        "constraints": {name: bound.model_dump() for name, bound in rule.constraints.items()},
        "winner": winner and described(None),
        "baselines": {n: described(n) | {"difference": difference(n)} for n in chosen if n},
        "better_baselines": better,
        "concepts": {
            n: dict(zip(("verdict", "reason", "role"), v, strict=True)) for n, v in verdicts.items()
        },
        "front": list(map(_trial, rule.front(records))),
        "nearest": [
            _trial(record) | {"broken": rule.broken(record)}
            for record in rule.nearest(records)[: 0 if winner and winner.suppress else MOST_NEAREST]
        ],
        "sites": _sites(rule, records),
        "data_warnings": problem.warnings,
        "warnings": [
            *_warnings(queue, tested[None].scores if winner else {}),
            *(each["reason"] for each in better),
            *problem.warnings,
        ],
    }


def _export(
    problem: EditProblem,
    inputs: EditInputs,
    space: Workspace,
    winner: Record,
    outputs: Outputs,
    context: Context,
) -> list[dict[str, Any]]:
    """Write the winner's model and pictures, and return its examples."""
    weights, examples = edited_weights(space, winner.job.recipe, context)[0], Examples()
    examples.collect(space, weights, inputs.test, problem.drafts("test"))
    files = edited_files(space.network, weights, winner, problem)
    for name, content in (
        {f"{MODEL}/{n}": each for n, each in files.items()} | examples.pictures
    ).items():
        outputs.write(name, content)
    return examples.described


def write_answer(
    problem: EditProblem,
    inputs: Callable[[], EditInputs],
    queue: EditQueue,
    folder: Folder,
    store: Store,
    context: Context,
) -> None:
    """If the summary describes these records already, only restore missing files."""
    chosen, outputs, before = _chosen(queue), Outputs(folder), read_summary(folder.path)
    winner = chosen.get(None)
    named = before and {
        each["trial_id"] for each in (before["winner"], *before["baselines"].values()) if each
    }
    if (
        before
        and before["records"] == len(queue.records)
        and named == {r.job.trial_id for r in chosen.values()}
    ):
        if winner and not (outputs.are_whole(MODEL, 2) and outputs.are_whole(FIGURES)):
            console.print("Restoring the winner's model and pictures")
            _export(
                problem,
                inputs(),
                workspace_for(inputs().task, store, context.device),
                winner,
                outputs,
                context,
            )
        return
    console.print("Scoring the winner and the baselines on test")
    space = workspace_for(inputs().task, store, context.device)
    folder.remove(REPORT)  # It must not outlast the model that it describes.
    test_reads = Journal(folder).count_test_read(len(queue.records))
    tested = {
        name: score_recipe(space, run.job.recipe, inputs().test, context, None, RESAMPLES)
        for name, run in chosen.items()
    }
    summary = _summary(problem, queue, chosen, tested) | {"test_reads": test_reads}
    folder.remove(
        SUMMARY
    )  # It goes first and comes back last, so it never describes another model.
    outputs.clear(MODEL)
    outputs.clear(FIGURES)
    summary["examples"] = (
        _export(problem, inputs(), space, winner, outputs, context) if winner else []
    )
    folder.write(SUMMARY, json_bytes(summary))
