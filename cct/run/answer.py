"""Scoring the selected models on the test split, and writing the summary, model and pictures."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from cct.core.console import console, progress_bar
from cct.executors.executor import Executor
from cct.nn.context import Context
from cct.records.board import Board
from cct.records.folder import FIGURES, MODEL, REPORT, SUMMARY
from cct.records.journal import Journal
from cct.records.record import STATUSES, Record
from cct.records.results import SUMMARY_FORMAT
from cct.run.state import SweepState
from cct.run.troubles import trial_warnings
from cct.run.workflow import Certification
from cct.search.audit import Audit, TestedModel
from cct.search.selection import Chosen
from cct.search.tradeoffs import collapsed_within_bounds, conflicts, front, nearest
from cct.spec.matrix import describe
from cct.storage.atomic import json_bytes
from cct.storage.store import Store

WINNER_RUN = "winner"
"""The TensorBoard run that holds the winner's pictures."""


def write_answer(sweep: SweepState, store: Store, context: Context) -> None:
    """Score the chosen models on the test split, or, if that is done, restore missing files."""
    settings, is_answered = sweep.planned.cell.settings, sweep.is_answered
    lost = sweep.winner_to_restore() if is_answered else None
    which = f", with {describe(settings)}" if settings else ""
    if lost or not is_answered or sweep.plan.lacks_files(sweep.outputs):
        sweep.prepare(store, context, Executor())
    if lost is not None:
        console.print(f"Restoring the winner's model and pictures{which}")
        _write_winner(sweep, lost)
    elif not is_answered:
        console.print(f"Scoring the winner and the baselines on test{which}")
        _write_new_answer(sweep)


def _write_new_answer(sweep: SweepState) -> None:
    folder = sweep.folder
    folder.remove(REPORT)  # The report must not outlast the model that it describes.
    test_reads = Journal(folder).count_test_read(len(sweep.queue.records))
    audit = _audit(sweep)
    certificate, refusal = (
        sweep.evaluator.certify(audit.winner, test_reads) if audit.winner else Certification()
    )
    uncertified = None
    if audit.winner and refusal:
        described = _describe(audit.winner, None, sweep.queue.records)
        uncertified = described | {"certificate": certificate, "reason": refusal}
        audit = replace(audit, winner=None, is_uncertified=True)
    summary = _summary(sweep, audit)
    summary |= {"test_reads": test_reads, "uncertified": uncertified}
    if audit.winner:
        summary["winner"]["certificate"] = certificate
    # Remove the summary first and write it last, so that it never describes another model.
    folder.remove(SUMMARY)
    sweep.outputs.clear(MODEL)
    sweep.outputs.clear(FIGURES)
    Board(folder).remove(WINNER_RUN)
    if audit.winner is not None:
        summary |= _write_winner(sweep, audit.winner.run)
    folder.write(SUMMARY, json_bytes(summary))


def _write_winner(sweep: SweepState, run: Record) -> dict[str, Any]:
    for name, content in sweep.evaluator.model_files(run).items():
        sweep.outputs.write(f"{MODEL}/{name}", content)
    show = partial(Board(sweep.folder).add_pictures, WINNER_RUN)
    return sweep.evaluator.illustrate(run, sweep.outputs, show)


def _checked_choice(sweep: SweepState) -> Chosen:
    """Choose the winner and the best baselines.

    Older releases did not check the constraints on the exported model, so a winner that one of them
    recorded is checked here, and replaced if it fails.
    """
    while True:
        chosen = sweep.queue.selection.chosen()
        if None not in chosen or chosen[None][1].own_rows:
            return chosen
        _, run = chosen[None]
        figures = sweep.evaluator.on_own_rows(run)
        if not figures:
            return chosen
        sweep.queue.board.add_own_rows(run, figures)


def _audit(sweep: SweepState) -> Audit:
    chosen, tested = _checked_choice(sweep), {}
    with progress_bar("Scoring", len(chosen)) as advance:
        for name, (candidate, run) in chosen.items():
            assessment = sweep.evaluator.assess(run)
            tested[name] = TestedModel(candidate, run, assessment, assessment.intervals())
            advance(1)
    baselines = {name: each for name, each in tested.items() if name is not None}
    kinds = sweep.workflow.report.baseline_kinds()
    return Audit(sweep.queue.policy.rule, tested.get(None), baselines, kinds)


def _describe(model: TestedModel, baseline: str | None, records: list[Record]) -> dict[str, Any]:
    tuning = [each for each in records if each.job.baseline == baseline and not each.job.replicate]
    return {
        **model.candidate.describe(model.run),
        "tuning_trials": len(tuning),
        "own_rows": model.run.own_rows,
        "test": model.test,
        "certificate": None,
        **model.assessment.details,
    }


def _summary(sweep: SweepState, audit: Audit) -> dict[str, Any]:
    selection, records, policy = sweep.queue.selection, sweep.queue.records, sweep.queue.policy
    searched = Counter(record.status for record in records if record.job.phase == "search")
    better, findings = audit.better_baselines(), sweep.evaluator.findings(audit, selection, records)
    return {
        "format": SUMMARY_FORMAT,
        "trials": {status: searched[status] for status in STATUSES},
        "records": len(records),
        "feasible": audit.winner is not None,
        "objectives": list(policy.rule.objectives),
        "constraints": {n: bound.model_dump() for n, bound in policy.rule.constraints.items()},
        "winner": audit.winner and _describe(audit.winner, None, records),
        "baselines": {
            name: _describe(each, name, records) | {"difference": audit.differences[name]}
            for name, each in audit.baselines.items()
        },
        "better_baselines": better,
        "concepts": findings.concepts,
        "front": front(selection, policy.front_metrics),
        "collapsed": collapsed_within_bounds(selection),
        "conflicts": conflicts(selection),
        "nearest": nearest(selection),
        **findings.sections,
        "data_warnings": sweep.planned.warnings,
        "warnings": [
            *audit.bound_warnings(),
            *findings.warnings,
            *(each["reason"] for each in better),
            *trial_warnings(records),
            *sweep.planned.warnings,
        ],
    }
