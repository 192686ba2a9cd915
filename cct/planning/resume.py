"""Planning a sweep that has begun, under the defaults that it was started with."""

from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from cct.core.console import console
from cct.core.errors import InputError, listing
from cct.planning.inputs import describe_sweep, source_key
from cct.planning.problem import Problem, Reader, plan_problem
from cct.records.manifest import MAY_CHANGE, check_same_sweep, differences, with_newer_keys
from cct.records.migrations import hashed_as_started, sources_as_started
from cct.sources.source import Source
from cct.spec.loader import key_parts, load_spec
from cct.spec.schema import Spec
from cct.storage.storable import pack, unpack
from cct.storage.store import Artifact, Key

Manifest = dict[str, Any]


def given_keys(spec: Spec) -> dict[str, Any]:
    """The keys that the user set, nested as in the spec, with True in place of each value."""

    def marked(value: Any) -> Any:
        if not isinstance(value, dict):
            return True
        return {name: marked(each) for name, each in value.items() if each is not None}

    return marked(spec.model_dump(exclude_unset=True, exclude={"provenance"}))


def _inherited(now: Any, stored: Any, given: list[Any], key: str = "") -> Any:
    """`stored` in place of each value of `now` that none of `given` marks."""
    if key in MAY_CHANGE or True in given:
        return now
    if not (isinstance(now, dict) and isinstance(stored, dict)):
        return now if given else stored
    values = dict(now)
    # Before planning, these sections hold only the keys that the user gives.
    for name in (
        stored if key == "space" or key.startswith("methods") else now.keys() & stored.keys()
    ):
        marks = [each[name] for each in given if name in each]
        if name in now or True not in marks:
            own = now.get(name, {} if key == "methods" else None)
            values[name] = _inherited(own, stored[name], marks, f"{key}.{name}".lstrip("."))
    return values


def with_stored_defaults(spec: Spec, manifest: Manifest) -> Spec:
    """A key that the user set neither then nor now keeps the value that the sweep ran with."""
    given = [manifest["started_with"]["given"], given_keys(spec)]
    values = _inherited(spec.model_dump(mode="json"), manifest["spec"], given)
    if spec.search.race is None and not spec.is_in_place:
        # A sweep that has had a fixed budget does not turn into a race.
        values["search"]["race"] = spec.search.races and bool(
            manifest["spec"]["search"].get("race")
        )
    return load_spec(values)


def with_source_as_started(problem: Problem, manifest: Manifest) -> tuple[Problem, Key]:
    """The problem and its source's key. Differences caused by an upgrade are undone."""
    digests = {name: manifest["hashes"].get(f"the {name} split") for name in problem.dataset.splits}
    problem = replace(problem, dataset=hashed_as_started(problem.dataset, digests))
    if (key := source_key(problem)).digest == manifest["source"]:
        return problem, key
    packed, versions = pack(problem.source), manifest["started_with"]["versions"]
    for described, tensors in sources_as_started(packed.notes["module"], packed.tensors, versions):
        earlier = replace(problem, source=unpack(Artifact(tensors, {"module": described}), Source))
        if (earlier_key := source_key(earlier)).digest == manifest["source"]:
            return earlier, earlier_key
    return problem, key


def under_stored_rules(request: Spec, manifest: Manifest) -> Spec:
    data = request.data.model_copy(update={"rules": manifest["spec"]["data"]["rules"]})
    return request.model_copy(update={"data": data})


def _with_newer_defaults(
    manifest: Manifest, problem: Problem, request: Spec, read: Reader
) -> Manifest:
    """The manifest, with the default of each key that is newer than it and that the user sets."""
    now, given = problem.spec.model_dump(mode="json"), given_keys(request)
    newer = differences(manifest["spec"], with_newer_keys(manifest["spec"], now))
    if not any(_lookup(given, key) for key, _, _ in newer):
        return manifest
    moved = {key: _lookup(now, key) for key in MAY_CHANGE}
    planned = plan_problem(load_spec(manifest["spec"], moved), read)
    return manifest | {"spec": planned.spec.model_dump(mode="json")}


def _lookup(nested: dict[str, Any], key: str) -> Any:
    try:
        return reduce(getitem, key_parts(key), nested)
    except (KeyError, TypeError):
        return None


def plan_resumed(
    request: Spec, manifest: Manifest, folder: str, read: Reader
) -> tuple[Spec, Problem, Key]:
    """The spec to go on with, its problem and its source's key. Another sweep is refused."""
    try:
        spec = with_stored_defaults(request, manifest)
        problem = plan_problem(spec, read)
    except InputError:
        # The stored defaults may not suit a changed spec. The change is the cause to name.
        problem = plan_problem(under_stored_rules(request, manifest), read)
        problem, key = with_source_as_started(problem, manifest)
        check_same_sweep(manifest, describe_sweep(problem, key), folder)
        raise
    problem, key = with_source_as_started(problem, manifest)
    now = describe_sweep(problem, key)
    check_same_sweep(manifest, now, folder)
    check_same_sweep(_with_newer_defaults(manifest, problem, request, read), now, folder)
    kept = [
        f"{name} {value!r:.80}"
        for name, default, value in differences(request.model_dump(), spec.model_dump())
        if default is not None
    ]
    if kept:
        console.print(f"{folder} keeps the settings that it was started with: {listing(kept, 6)}.")
    return spec, problem, key
