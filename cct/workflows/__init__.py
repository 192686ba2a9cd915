"""The kinds of sweep. Each plans a spec, runs its trials and shows its answer in its own way."""

from collections.abc import Mapping
from typing import Any

from cct.records.folder import Folder
from cct.records.journal import Journal
from cct.records.results import Results, sweep_specs
from cct.report.terminal import answer_bundle
from cct.run.workflow import Workflow
from cct.workflows.in_place.workflow import InPlace
from cct.workflows.new_head.workflow import NewHead

WORKFLOWS: list[type[Workflow]] = [NewHead, InPlace]


def workflow_for(space: Mapping[str, Any]) -> type[Workflow]:
    """Return the workflow that a spec with this `space` asks for."""
    return next(workflow for workflow in WORKFLOWS if workflow.takes(space))


def workflow_of(results: Results) -> type[Workflow]:
    return workflow_for(sweep_specs(results)[0]["space"])


def workflow_at(location: str) -> type[Workflow]:
    """Return the workflow of the single sweep in a folder or at a URI."""
    return workflow_for(Journal(Folder.at(location)).require_manifest()["spec"]["space"])


def notebook_answer(results: Results) -> dict[str, str]:
    return answer_bundle(results, workflow_of(results).report)
