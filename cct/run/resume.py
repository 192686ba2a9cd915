"""Planning a resumed sweep with the default settings that it was started with."""

from functools import reduce
from operator import getitem
from typing import Any

from cct.core.console import console
from cct.core.errors import InputError, listing
from cct.records.manifest import MAY_CHANGE, check_same_sweep, differences, with_newer_keys
from cct.run.workflow import Manifest, Plan, Workflow, manifest_of
from cct.spec.loader import key_parts, load_spec
from cct.spec.schema import Spec


def given_keys(spec: Spec) -> dict[str, Any]:
    """Return the keys that the user set, nested as in the spec, with True for each value."""

    def marked(value: Any) -> Any:
        if not isinstance(value, dict):
            return True
        return {name: marked(each) for name, each in value.items() if each is not None}

    return marked(spec.model_dump(exclude_unset=True, exclude={"provenance"}))


def _inherited(now: Any, stored: Any, given: list[Any], key: str = "") -> Any:
    """Replace each value in `now` by the `stored` one, except at the keys that the user set.

    Each item of `given` is nested like the spec, with True at each key that the user set.
    """
    if key in MAY_CHANGE or True in given:
        return now
    if not (isinstance(now, dict) and isinstance(stored, dict)):
        return now if given else stored
    values = dict(now)
    # Until defaults are filled in, `space` and `methods` hold only the keys that the user gave.
    is_sparse = key == "space" or key.startswith("methods")
    names = stored.keys() if is_sparse else now.keys() & stored.keys()
    for name in names:
        marks = [each[name] for each in given if name in each]
        if name in now or True not in marks:
            current = now.get(name, {} if key == "methods" else None)
            values[name] = _inherited(current, stored[name], marks, f"{key}.{name}".lstrip("."))
    return values


def with_stored_defaults(spec: Spec, manifest: Manifest) -> Spec:
    """Return the spec with the stored sweep's value for each key that the user has never set."""
    given = [manifest["started_with"]["given"], given_keys(spec)]
    values = _inherited(spec.model_dump(mode="json"), manifest["spec"], given)
    if "trials" not in spec.search.model_fields_set:
        del values["search"]["trials"]  # Its default depends on the kind of sweep.
    if spec.search.race is None:
        # A sweep that had a fixed number of trials does not switch to adaptive stopping.
        values["search"]["race"] = spec.search.races and bool(
            manifest["spec"]["search"].get("race")
        )
    return load_spec(values)


def _under_stored_rules(request: Spec, manifest: Manifest) -> Spec:
    data = request.data.model_copy(update={"rules": manifest["spec"]["data"]["rules"]})
    return request.model_copy(update={"data": data})


def _with_newer_defaults(
    manifest: Manifest, now: Manifest, request: Spec, workflow: Workflow
) -> Manifest:
    """Add the spec keys that are newer than a stored sweep to its record, at their defaults.

    This is done only if the user sets one of those keys.
    """
    given = given_keys(request)
    newer = differences(manifest["spec"], with_newer_keys(manifest["spec"], now["spec"]))
    if not any(_lookup(given, key) for key, _, _ in newer):
        return manifest
    moved = {key: _lookup(now["spec"], key) for key in MAY_CHANGE}
    plan = workflow.plan(load_spec(manifest["spec"], moved), manifest)
    return manifest | {"spec": plan.spec.model_dump(mode="json")}


def _lookup(nested: dict[str, Any], key: str) -> Any:
    try:
        return reduce(getitem, key_parts(key), nested)
    except (KeyError, TypeError):
        return None


def plan_resumed(request: Spec, manifest: Manifest, folder: str, workflow: Workflow) -> Plan:
    """Plan the sweep in `folder` as it was started. A spec for another sweep is refused."""
    if not workflow.takes(manifest["spec"]["space"]):
        raise InputError(
            f"{folder} holds a different sweep, not one {workflow.description}. Choose another "
            "--out."
        )
    try:
        spec = with_stored_defaults(request, manifest)
        plan = workflow.plan(spec, manifest)
    except InputError:
        # The stored defaults may not suit a changed spec. Report the change, not this error.
        plan = workflow.plan(_under_stored_rules(request, manifest), manifest)
        check_same_sweep(manifest, manifest_of(plan), folder)
        raise
    now = manifest_of(plan)
    check_same_sweep(manifest, now, folder)
    check_same_sweep(_with_newer_defaults(manifest, now, request, workflow), now, folder)
    kept = [
        f"{name} {value!r:.80}"
        for name, default, value in differences(request.model_dump(), spec.model_dump())
        if default is not None and name != "data.rules"
    ]
    if kept:
        console.print(f"{folder} keeps the settings that it was started with: {listing(kept, 6)}.")
    return plan
